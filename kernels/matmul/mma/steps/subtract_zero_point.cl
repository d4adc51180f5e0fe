// Takes the weights' zero point out of 8-bit sums.
//
// Takes `sums`, `row_sums` and `scaling`. Leaves `sums` less the zero point times the sum of each row's left values.
// The macros are in tile.cl.

    UNROLL for (uint j = 0; j < 2 * FRAGS_M; j++) {
        int total = row_sums[j / 2][j % 2 * 2];
#if ROWS_BY_LANE
        total += from_lane(total, 1);
        total += from_lane(total, 2);
#endif
        UNROLL for (uint i = 0; i < 2 * FRAGS_N; i++)
            SUM(j, i) = (uint)SUM(j, i) - (uint)scaling.weight_zero * total;
    }
