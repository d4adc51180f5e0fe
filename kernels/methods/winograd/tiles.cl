// Winograd's input and output transforms.
//
// One work-item transforms one tile, and work-items share nothing. A dilated layer is DILATION_Y x DILATION_X
// interleaved dense ones, so a tile's pixels are a dilation apart. The transformed tensor has a group for each
// element of a tile, and a pixel for each tile of this pass.
//
// FORWARD           the program transforms the input; otherwise it transforms the products back
// WIDTH             channels of a work-item
// TILE_Y, TILE_X    rows and columns of a tile's outputs
// SIZE_Y, SIZE_X    those of its inputs, and of the transformed tile
// ALONG_Y, ALONG_X  ALONG(to, from, step) applies the matrix of its axis to values that are `step` apart
// TILES_H, TILES_W  tiles down and across an image
// TILES             tiles of all images
// PASS_TILES        tiles in one pass, which starts at the tile `first`
// PLANAR            the layer is NCHW, and tiles are neighbours in the transformed tensor's memory
// The tensors, the window and MESA are in common.cl, and WRITE_WIDTH is in epilogue.cl.

typedef VEC(float, WIDTH) Values;

typedef struct {
#if MESA
    uint unused;
#endif
    uint slot, channel, image, y, x;  // y and x are the tile's first output pixel
} Tile;

INLINE Tile find_tile(uint channels, uint first)
{
    const uint index = GLOBAL_INDEX;
    Tile tile;
    tile.slot = PLANAR ? index % PASS_TILES : index / (channels / WIDTH);
    tile.channel = (PLANAR ? index / PASS_TILES : index % (channels / WIDTH)) * WIDTH;
    const uint number = first + tile.slot, down = number / TILES_W % TILES_H, across = number % TILES_W;
    tile.image = number / (TILES_H * TILES_W);
    tile.y = down / DILATION_Y * (TILE_Y * DILATION_Y) + down % DILATION_Y;
    tile.x = across / DILATION_X * (TILE_X * DILATION_X) + across % DILATION_X;
    return tile;
}

#if FORWARD
KERNEL void winograd_input(__global OUT_TYPE *restrict tiles, __global const IN_TYPE *restrict in, int first)
{
    if (GLOBAL_INDEX >= PASS_TILES * (IN_C / WIDTH))
        return;
    const Tile tile = find_tile(IN_C, first);
    const int top = (int)tile.y - PAD_Y, left = (int)tile.x - PAD_X;
    const bool exists = TILES % PASS_TILES == 0 || tile.image < IN_N;
    in += (int)((exists ? tile.image : 0) * IN_STRIDE_N + tile.channel * IN_STRIDE_C) + top * IN_STRIDE_H + left * IN_STRIDE_W;
    Values halfway[SIZE_Y * SIZE_X];
    UNROLL for (int y = 0; y < SIZE_Y; y++) {
        Values row[SIZE_X];
        UNROLL for (int x = 0; x < SIZE_X; x++) {
            row[x] = 0;
            if (exists & ((uint)(top + y * DILATION_Y) < IN_H) & ((uint)(left + x * DILATION_X) < IN_W))
                row[x] = READ(IN_TYPE, WIDTH, in + (y * DILATION_Y * IN_STRIDE_H + x * DILATION_X * IN_STRIDE_W));
        }
        ALONG_X(halfway + y * SIZE_X, row, 1)
    }
    tiles += tile.slot * OUT_STRIDE_W + tile.channel * OUT_STRIDE_C;
    Values result[SIZE_Y * SIZE_X];
    UNROLL for (uint x = 0; x < SIZE_X; x++) {
        ALONG_Y(result + x, halfway + x, SIZE_X)
        UNROLL for (uint y = 0; y < SIZE_Y; y++)
            WRITE(OUT_TYPE, WIDTH, tiles + (y * SIZE_X + x) * OUT_STRIDE_G, result[y * SIZE_X + x]);
    }
}
#else
KERNEL void winograd_output(__global OUT_TYPE *restrict out, __global const IN_TYPE *restrict products, EPILOGUE, int first)
{
    const Tile tile = find_tile(OUT_C, first);
    if (GLOBAL_INDEX >= PASS_TILES * (OUT_C / WIDTH) || tile.image >= OUT_N)
        return;
    products += tile.slot * IN_STRIDE_W + tile.channel * IN_STRIDE_C;
    Values halfway[SIZE_Y * TILE_X], result[TILE_Y * TILE_X];
    UNROLL for (uint y = 0; y < SIZE_Y; y++) {
        Values row[SIZE_X];
        UNROLL for (uint x = 0; x < SIZE_X; x++)
            row[x] = READ(IN_TYPE, WIDTH, products + (y * SIZE_X + x) * IN_STRIDE_G);
        ALONG_X(halfway + y * TILE_X, row, 1)
    }
    UNROLL for (uint x = 0; x < TILE_X; x++)
        ALONG_Y(result + x, halfway + x, TILE_X)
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
}
#endif
