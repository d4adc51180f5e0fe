// Gives the sums their first values: zero or, for 8 bits, the term that is packed after the weights.
//
// Takes the places from locate.cl. Leaves `sums`; `rows`, the offsets in a chunk of the rows that this lane loads;
// and, for 8 bits, `row_sums` at zero. The macros are in mma.cl, parts.cl and common.cl.

    uint rows[FRAGS_M];
    ACC sums[FRAGS_M][FRAGS_N][4];
    UNROLL for (uint m = 0; m < FRAGS_M; m++)
        rows[m] = row_at(block_m, (warp_m * FRAGS_M + m) * 16 + lane % 16);
    UNROLL for (uint i = 0; i < 2 * FRAGS_N; i++) {
        ACC first = 0;
#if QUANTISED
        __global const int *column_terms = (__global const int *)(rhs + (size_t)OUT_G * BLOCKS_N * SPLIT * STEPS * RHS_BYTES);
        if (part == 0 && warp_k == 0)
            first = column_terms[(group * BLOCKS_N + block_n) * BLOCK_N + OWN_N(i)];
#endif
        UNROLL for (uint j = 0; j < 2 * FRAGS_M; j++)
            SUM(j, i) = first;
    }
#if QUANTISED
    int row_sums[FRAGS_M][4] = {{0}};
#endif
