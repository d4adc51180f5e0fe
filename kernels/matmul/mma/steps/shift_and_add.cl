// Adds up the columns of the window, which a NARROW product has summed apart (gather.cl).
//
// Takes `sums`, whose rows are the input's pixels along one line. Leaves each output pixel's whole sums in the
// first RUN_COLUMNS of the row at which its window starts. The macros are in tile.cl and common.cl.

    UNROLL for (uint x = 1; x < KERNEL_X; x++) {
        const uint ahead = x * DILATION_X / 8, lanes = x * DILATION_X % 8;
        UNROLL for (uint j = 0; j + ahead < 2 * FRAGS_M; j++)
            UNROLL for (uint i = 0; i < RUN_COLUMNS; i++) {
                const ACC near = SUM(j + ahead, x * RUN_COLUMNS + i);
                const ACC far = SUM(MIN(j + ahead + 1, 2 * FRAGS_M - 1), x * RUN_COLUMNS + i);
                SUM(j, i) += lanes ? PASTE(as_, ACC)(from_later_lane(as_int(lane / 4 < lanes ? far : near), 4 * lanes)) : near;
            }
    }
