// Reads a tile's pixels, and transforms its rows.
//
// Takes `tile`, whether it `exists`, and `in`, which it moves. Leaves `halfway`. The macros are in tile.cl and common.cl.

    const int top = (int)tile.y - PAD_Y, left = (int)tile.x - PAD_X;
    in += (int)((exists ? tile.image : 0) * IN_STRIDE_N + tile.channel * IN_STRIDE_C) + top * IN_STRIDE_H + left * IN_STRIDE_W;
#if IN_START
    in += IN_START;
#endif
    Values halfway[SIZE_Y * SIZE_X];
    UNROLL for (int y = 0; y < SIZE_Y; y++) {
        Values row[SIZE_X];
        UNROLL for (int x = 0; x < SIZE_X; x++) {
            row[x] = 0;
            if (exists & ((uint)(top + y * DILATION_Y) < IN_H) & ((uint)(left + x * DILATION_X) < IN_W))
                row[x] = READ(IN_TYPE, WIDTH, in + (y * DILATION_Y * IN_STRIDE_H + x * DILATION_X * IN_STRIDE_W));
        }
        INPUT_X(halfway + y * SIZE_X, row, 1)
    }
