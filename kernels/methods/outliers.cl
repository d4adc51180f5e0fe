// Keeps a NaN, an infinity or a huge value from spoiling the outputs that do not read it.
//
// Winograd and FFT mix all the inputs of a tile, and rely on the terms that an output does not read to cancel. So
// every output of a tile has a rounding error in proportion to the tile's `bulk`, the sum of its transformed values'
// sizes. Where the bulk is huge, the outputs that drown in that error are computed again, by the plain sum.
//
// IMAGE_TYPE, IMAGE_H, IMAGE_W, IMAGE_C, IMAGE_STRIDE_*, IMAGE_START  the layer's input, as common.cl describes IN
// The output and the window are in common.cl, and WRITE_WIDTH and WRITE_CHANNELS are in epilogue.cl.

// The layer's input and its weights as they were given.
#define OPERANDS __global const IMAGE_TYPE *restrict image, __global const IMAGE_TYPE *restrict filters

// Ordinary data stays far below this, and so is never slowed by an output that happens to be nearly zero.
INLINE bool is_huge(float bulk) { return !(bulk <= 0x1p18f); }
INLINE bool is_drowned(float size, float bulk) { return !(size >= 0x1p-15f * bulk && size <= FLT_MAX); }

// Writes the run that starts at this output pixel and channel of image `n`.
INLINE void write_plain_sum(__global OUT_TYPE *out, OPERANDS, uint n, uint y, uint x, uint channel, EPILOGUE)
{
#if IMAGE_START
    image += IMAGE_START;
#endif
    Run sums = 0.0f;
    bool open = true;  // until every sum is NaN, so that a tensor full of NaN costs little
    ROLLED for (uint tap = 0; tap < KERNEL_Y * KERNEL_X; tap++) {
        const uint row = y + tap / KERNEL_X * DILATION_Y - PAD_Y, first = x + tap % KERNEL_X * DILATION_X - PAD_X;
        ROLLED for (uint c = 0; open & (c < IMAGE_C) & (row < IMAGE_H); c++) {
            open = false;
            UNROLL for (uint lane = 0; lane < WRITE_WIDTH; lane++) {
                const uint column = first + lane * !WRITE_CHANNELS, filter = channel + lane * WRITE_CHANNELS;
                const uint at = n * IMAGE_STRIDE_N + row * IMAGE_STRIDE_H + column * IMAGE_STRIDE_W + c * IMAGE_STRIDE_C;
                if (column < IMAGE_W)
                    LANE(sums, lane) += READ(IMAGE_TYPE, 1, image + at)
                                        * READ(IMAGE_TYPE, 1, filters + ((filter * IMAGE_C + c) * (KERNEL_Y * KERNEL_X) + tap));
                open |= !isnan(LANE(sums, lane));
            }
        }
    }
    write_run(out + (n * OUT_STRIDE_N + y * OUT_STRIDE_H + x * OUT_STRIDE_W + channel * OUT_STRIDE_C), sums, channel, epilogue);
}
