// Starts the sums at zero.
//
// Takes the tile's place. Leaves `sums`; `rows`, the offsets in a chunk of the rows that this lane loads; and, for
// 8 bits, `row_sums`. The macros are in tile.cl and common.cl.

    uint rows[FRAGS_M];
    ACC sums[FRAGS_M][FRAGS_N][4] = {{{0}}};
    UNROLL for (uint m = 0; m < FRAGS_M; m++)
        rows[m] = row_at(block_m, (warp_m * FRAGS_M + m) * 16 + lane % 16);
#if QUANTISED
    int row_sums[FRAGS_M][4] = {{0}};
#endif
