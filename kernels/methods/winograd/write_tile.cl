// Transforms the columns of a tile's products back, and writes its pixels.
//
// Takes `tile`, `halfway` with the rows done, and `out`, which it moves. The macros are in tile.cl, epilogue.cl and
// common.cl.

    Values result[TILE_Y * TILE_X];
    UNROLL for (uint x = 0; x < TILE_X; x++)
        OUTPUT_Y(result + x, halfway + x, TILE_X)
    out += tile.image * OUT_STRIDE_N + tile.channel * OUT_STRIDE_C + tile.y * OUT_STRIDE_H + tile.x * OUT_STRIDE_W;
    UNROLL for (uint y = 0; y < TILE_Y; y++)
        UNROLL for (uint x = 0; x < TILE_X; x += (PLANAR ? WRITE_WIDTH : 1)) {
#if PLANAR
            Run run;
            UNROLL for (uint lane = 0; lane < WRITE_WIDTH; lane++)
                LANE(run, lane) = result[y * TILE_X + x + lane];
#else
            const Run run = result[y * TILE_X + x];
#endif
            if ((tile.y + y * DILATION_Y < OUT_H) & (tile.x + x * DILATION_X < OUT_W))
                write_run(out + (y * DILATION_Y * OUT_STRIDE_H + x * DILATION_X * OUT_STRIDE_W), run, tile.channel, epilogue);
        }
