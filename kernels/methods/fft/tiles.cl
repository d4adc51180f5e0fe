// The 2-D transforms of overlap-save convolution.
//
// A work-group transforms one SIZE x SIZE tile, first along one axis into local memory and then along the
// other. One work-item transforms one line at a time. Two real columns share a complex transform. Spectra are
// stored as (frequency, tile of this pass, channel, real and imaginary part).
//
// FORWARD           the program transforms the input; otherwise it transforms the products back
// CHANNELS          channels of a work-group
// TILE_Y, TILE_X    outputs of a tile that are free of wrap-around; tiles overlap by the rest
// TILES_H, TILES_W  tiles down and across an image
// PASS_TILES        tiles in one pass, which starts at the tile `first`
// PLANAR            the layer is NCHW
// The tensors, the padding and MESA are in common.cl, and SIZE is in line.cl.

#define AT(line, x, c) (((line) * (SIZE + 1) + (x)) * CHANNELS + (c))
#define EACH(job, count) for (uint job = LOCAL_INDEX; job < (count) * CHANNELS; job += ITEMS)

// Neighbouring work-items take neighbouring addresses of the image.
#define COLUMN_OF(job, count) (PLANAR ? job % (count) * 2 : job / CHANNELS * 2)
#define CHANNEL_OF(job, count) (PLANAR ? job / (count) : job % CHANNELS)

typedef struct {
#if MESA
    uint unused;
#endif
    uint slot, channel, image, y, x;
} Tile;

INLINE Tile find_tile(uint channels, uint first)
{
    Tile tile;
    tile.slot = GROUP_INDEX / CEIL_DIV(channels, CHANNELS);
    tile.channel = GROUP_INDEX % CEIL_DIV(channels, CHANNELS) * CHANNELS;
    const uint number = first + tile.slot;
    tile.image = number / (TILES_H * TILES_W);
    tile.y = number / TILES_W % TILES_H * TILE_Y;
    tile.x = number % TILES_W * TILE_X;
    return tile;
}

#if FORWARD
KERNEL void fft_input(__global float2 *restrict spectra, __global const IN_TYPE *restrict in, int first)
{
#if IN_START
    in += IN_START;
#endif
    __local float2 halfway[LINES * (SIZE + 1) * CHANNELS];
    const Tile tile = find_tile(IN_C, first);
    EACH(job, SIZE / 2) {
        const uint column = COLUMN_OF(job, SIZE / 2), c = CHANNEL_OF(job, SIZE / 2);
        const int top = (int)tile.y - PAD_Y, x = (int)(tile.x + column) - PAD_X;
        const bool exists = (tile.image < IN_N) & (tile.channel + c < IN_C);
        __global const IN_TYPE *from = in + ((int)(exists ? tile.image * IN_STRIDE_N + (tile.channel + c) * IN_STRIDE_C : 0)
                                             + top * IN_STRIDE_H + x * IN_STRIDE_W);
        float2 line[SIZE];
        UNROLL for (int y = 0; y < SIZE; y++) {
            const bool inside = exists & ((uint)(top + y) < IN_H);
            line[y].x = inside & ((uint)x < IN_W) ? READ(IN_TYPE, 1, from + y * IN_STRIDE_H) : 0.0f;
            line[y].y = inside & ((uint)(x + 1) < IN_W) ? READ(IN_TYPE, 1, from + y * IN_STRIDE_H + IN_STRIDE_W) : 0.0f;
        }
        transform(line, -1.0f);
        UNROLL for (uint f = 0; f < LINES; f++) {
            const float2 own = 0.5f * line[RESULT(f)], mirror = 0.5f * line[RESULT((SIZE - f) % SIZE)];
            halfway[AT(f, column, c)] = (float2)(own.x + mirror.x, own.y - mirror.y);
            halfway[AT(f, column + 1, c)] = (float2)(own.y + mirror.y, mirror.x - own.x);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(job, LINES) {
        const uint f = job / CHANNELS, c = job % CHANNELS;
        float2 line[SIZE];
        UNROLL for (uint x = 0; x < SIZE; x++)
            line[x] = halfway[AT(f, x, c)];
        transform(line, -1.0f);
        __global float2 *to = spectra + ((f * SIZE * PASS_TILES + tile.slot) * IN_C + tile.channel + c);
        if (tile.channel + c < IN_C)
            UNROLL for (uint x = 0; x < SIZE; x++)
                to[x * PASS_TILES * IN_C] = line[RESULT(x)];
    }
}
#else
#define PAIRS CEIL_DIV(TILE_X, 2)

KERNEL void fft_output(__global OUT_TYPE *restrict out, __global const float2 *restrict spectra, OPERANDS, EPILOGUE, int first)
{
    __local float2 halfway[LINES * (SIZE + 1) * CHANNELS];
    const Tile tile = find_tile(OUT_C, first);
    EACH(job, LINES) {
        const uint f = job / CHANNELS, c = job % CHANNELS;
        __global const float2 *from = spectra + ((f * SIZE * PASS_TILES + tile.slot) * OUT_C + MIN(tile.channel + c, OUT_C - 1));
        float2 line[SIZE];
        float bulk = 0.0f;
        UNROLL for (uint x = 0; x < SIZE; x++) {
            line[x] = from[x * PASS_TILES * OUT_C];
            bulk += fabs(line[x].x) + fabs(line[x].y);
        }
        halfway[AT(f, SIZE, c)].x = bulk;  // of this line (outliers.cl), in the gap that follows it
        transform(line, 1.0f);
        UNROLL for (uint x = 0; x < 2 * PAIRS; x++)
            halfway[AT(f, x, c)] = line[RESULT(x)];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(job, PAIRS) {
        const uint column = COLUMN_OF(job, PAIRS), c = CHANNEL_OF(job, PAIRS);
        float2 line[SIZE];
        UNROLL for (uint f = 0; f < LINES; f++) {
            const float2 left = halfway[AT(f, column, c)], right = halfway[AT(f, column + 1, c)];
            line[(SIZE - f) % SIZE] = (float2)(left.x + right.y, right.x - left.y);
            line[f] = (float2)(left.x - right.y, left.y + right.x);
        }
        transform(line, 1.0f);
        const uint channel = tile.channel + c, x = tile.x + column;
        if ((tile.image < OUT_N) & (channel < OUT_C) & (x < OUT_W)) {
            float bulk = 0.0f;
            UNROLL for (uint f = 0; f < LINES; f++)
                bulk += halfway[AT(f, SIZE, c)].x;
            ulong drowned = 0;  // a bit for each row
            if (is_huge(bulk))
                UNROLL for (uint y = 0; y < TILE_Y; y++)
                    drowned |= (ulong)(is_drowned(fabs(line[RESULT(y)].x), bulk) | is_drowned(fabs(line[RESULT(y)].y), bulk)) << y;
            __global OUT_TYPE *to = out + (tile.image * OUT_STRIDE_N + channel * OUT_STRIDE_C + tile.y * OUT_STRIDE_H + x * OUT_STRIDE_W);
            UNROLL for (uint y = 0; y < TILE_Y; y++)
                if (tile.y + y < OUT_H) {
                    write_run(to + y * OUT_STRIDE_H, line[RESULT(y)].x, channel, epilogue);
                    if ((column + 1 < TILE_X) & (x + 1 < OUT_W))
                        write_run(to + y * OUT_STRIDE_H + OUT_STRIDE_W, line[RESULT(y)].y, channel, epilogue);
                }
            ROLLED for (uint y = tile.y; drowned && y < OUT_H; y++, drowned >>= 1)
                ROLLED for (uint i = 0; drowned % 2 && i < MIN(2, TILE_X - column) && x + i < OUT_W; i++)
                    write_plain_sum(out, image, filters, tile.image, y, x + i, channel, epilogue);
        }
    }
}
#endif
