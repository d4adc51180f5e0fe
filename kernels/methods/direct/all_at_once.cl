// A small depthwise step on NVIDIA's GPUs mostly waits for memory. So its work-group first copies the weights to local
// memory, which in a joined launch is while it waits for the step before. A work-item then reads all its input at once.
//
// FITS_AT_ONCE  the input is halves, and has room in registers as words of two
// The other macros are in direct.cl, epilogue.cl and common.cl.

#if NVIDIA && FUSED && FITS_AT_ONCE && !HALF_MATH
#define ALL_AT_ONCE 1
#if K_WIDTH == 2
typedef uint Words;
#define UNPACK read_word
#else
typedef uint2 Words;
#define UNPACK read_words
#endif
#define EACH(index, count) UNROLL for (uint index = 0; index < (count); index++)

INLINE void copy_filter(__local Sums *filter, __global const RHS_TYPE *weights)
{
    EACH(i, CEIL_DIV(CHUNK_WEIGHTS / K_WIDTH, ITEMS)) {
        const uint at = MIN(i * ITEMS + LOCAL_INDEX, CHUNK_WEIGHTS / K_WIDTH - 1u);
        filter[at] = READ(RHS_TYPE, K_WIDTH, weights + at * K_WIDTH);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void sum_at_once(Sums sums[ITEM_Y][ITEM_X][VECTORS], __global const half *in, __local const Sums *filter, int top, int left)
{
    Words patch[PATCH_H][PATCH_W][VECTORS];
    in += top * IN_STRIDE_H + left * IN_STRIDE_W;
    EACH(y, PATCH_H) EACH(x, PATCH_W) EACH(v, VECTORS) {
        patch[y][x][v] = 0;
        if ((top + PATCH_Y(y) < IN_H) & (left + PATCH_X(x) < IN_W))
            patch[y][x][v] = *(__global const Words *)(in + PATCH_Y(y) * IN_STRIDE_H + PATCH_X(x) * IN_STRIDE_W + v * K_WIDTH);
    }
    EACH(ty, TAPS_Y) EACH(tx, TAPS_X) EACH(v, VECTORS) EACH(y, ITEM_Y) EACH(x, ITEM_X)
        sums[y][x][v] += UNPACK(patch[y * HOP_Y + ty * DILATION_Y][x * HOP_X + tx * DILATION_X][v])
                         * filter[((ty * TAPS_X + tx) * VECTORS + v) * GROUP_K];
}
#endif
