// Gives the sums their first values: zero or, for 8 bits, the terms that are packed after the weights.
//
// Takes the tile's place. Leaves `sums`; `rows`, the offsets in a chunk of the rows that this lane loads; and, for
// 8 bits, `row_sums` at zero and `scaling`. The macros are in tile.cl, parts.cl and common.cl.

    uint rows[FRAGS_M];
    ACC sums[FRAGS_M][FRAGS_N][4] = {{{0}}};
    UNROLL for (uint m = 0; m < FRAGS_M; m++)
        rows[m] = row_at(block_m, (warp_m * FRAGS_M + m) * 16 + lane % 16);
#if QUANTISED
    int row_sums[FRAGS_M][4] = {{0}};
    __global const int *column_terms = (__global const int *)(rhs + (size_t)OUT_G * BLOCKS_N * SPLIT * STEPS * RHS_BYTES)
                                       + (group * BLOCKS_N + block_n) * BLOCK_N;
    if (part == 0 && warp_k == 0)
        UNROLL for (uint i = 0; i < 2 * FRAGS_N; i++) {
#if RUN_COLUMNS % 4 == 0
            int4 four = GLOBAL_VEC(int, 4, column_terms + OWN_N(i / 4 * 4));
            const int term = LANE(four, i % 4);
#else
            const int term = column_terms[OWN_N(i)];
#endif
            UNROLL for (uint j = 0; j < 2 * FRAGS_M; j++)
                SUM(j, i) = term;
        }
    const Scaling scaling = find_scaling(column_terms + OUT_G * BLOCKS_N * BLOCK_N, lane, epilogue);
#endif
