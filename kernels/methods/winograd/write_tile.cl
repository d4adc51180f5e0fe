// Transforms a tile's products back, and writes its pixels.
//
// Takes `tile`, PRODUCT(element), `out`, and the operands of outliers.cl. The macros are in tile.cl, epilogue.cl and
// common.cl.

    Values halfway[SIZE_Y * TILE_X], sizes = 0.0f;
    UNROLL for (uint y = 0; y < SIZE_Y; y++) {
        Values row[SIZE_X];
        UNROLL for (uint x = 0; x < SIZE_X; x++) {
            row[x] = PRODUCT(y * SIZE_X + x);
            sizes += fabs(row[x]);
        }
        OUTPUT_X(halfway + y * TILE_X, row, 1)
    }
    Values result[TILE_Y * TILE_X];
    UNROLL for (uint x = 0; x < TILE_X; x++)
        OUTPUT_Y(result + x, halfway + x, TILE_X)

    const float bulk = lane_sum(sizes);
    ulong drowned = 0;  // a bit for each pixel
    if (is_huge(bulk))
        UNROLL for (uint pixel = 0; pixel < TILE_Y * TILE_X; pixel++)
            drowned |= (ulong)is_drowned(lane_sum(fabs(result[pixel])), bulk) << pixel;

#define RUN_PIXELS (PLANAR ? WRITE_WIDTH : 1)
    __global OUT_TYPE *corner = out + (tile.image * OUT_STRIDE_N + tile.channel * OUT_STRIDE_C + tile.y * OUT_STRIDE_H + tile.x * OUT_STRIDE_W);
    UNROLL for (uint y = 0; y < TILE_Y; y++)
        UNROLL for (uint x = 0; x < TILE_X; x += RUN_PIXELS) {
#if PLANAR
            Run run;
            UNROLL for (uint lane = 0; lane < WRITE_WIDTH; lane++)
                LANE(run, lane) = result[y * TILE_X + x + lane];
#else
            const Run run = result[y * TILE_X + x];
#endif
            if ((tile.y + y * DILATION_Y < OUT_H) & (tile.x + x * DILATION_X < OUT_W))
                write_run(corner + (y * DILATION_Y * OUT_STRIDE_H + x * DILATION_X * OUT_STRIDE_W), run, tile.channel, epilogue);
        }
    ROLLED for (uint pixel = 0; drowned; pixel += RUN_PIXELS, drowned >>= RUN_PIXELS) {
        const uint y = tile.y + pixel / TILE_X * DILATION_Y, x = tile.x + pixel % TILE_X * DILATION_X;
        if ((drowned % (1 << RUN_PIXELS) != 0) & (y < OUT_H) & (x < OUT_W))
            write_plain_sum(out, image, filters, tile.image, y, x, tile.channel, epilogue);
    }
