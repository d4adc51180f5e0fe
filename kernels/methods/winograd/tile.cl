// A Winograd tile: where it lies, how its pixels are read, and how its results are written.
//
// One work-item transforms one tile. A dilated layer is DILATION_Y x DILATION_X interleaved dense ones, so a tile's
// pixels are a dilation apart.
//
// WIDTH             channels of a work-item
// TILE_Y, TILE_X    rows and columns of a tile's outputs
// SIZE_Y, SIZE_X    those of its inputs, and of the transformed tile
// INPUT_Y, INPUT_X  INPUT(to, from, step) applies the input's matrix of its axis to values that are `step` apart
// OUTPUT_Y, OUTPUT_X  the same for the matrices that transform the products back
// TILES_H, TILES_W  tiles down and across an image
// TILES             tiles of all images
// PASS_TILES        tiles that are transformed together, from the tile `first` on
// PLANAR            the layer is NCHW, and neighbouring work-items take neighbouring tiles
// The tensors, the window and MESA are in common.cl, and WRITE_WIDTH is in epilogue.cl.

typedef VEC(float, WIDTH) Values;

INLINE float lane_sum(Values values)
{
    float sum = 0.0f;
    UNROLL for (uint lane = 0; lane < WIDTH; lane++)
        sum += LANE(values, lane);
    return sum;
}

typedef struct {
#if MESA
    uint unused;
#endif
    uint slot, channel, image, y, x;  // y and x are the tile's first output pixel
} Tile;

INLINE Tile find_tile(uint channels, uint first, uint index)
{
    Tile tile;
    tile.slot = PLANAR ? index % PASS_TILES : index / (channels / WIDTH);
    tile.channel = (PLANAR ? index / PASS_TILES : index % (channels / WIDTH)) * WIDTH;
    const uint number = first + tile.slot, down = number / TILES_W % TILES_H, across = number % TILES_W;
    tile.image = number / (TILES_H * TILES_W);
    tile.y = down / DILATION_Y * (TILE_Y * DILATION_Y) + down % DILATION_Y;
    tile.x = across / DILATION_X * (TILE_X * DILATION_X) + across % DILATION_X;
    return tile;
}
