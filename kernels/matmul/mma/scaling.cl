// Requantising in a few instructions. The general way takes longer than the matrix units do for a shallow sum.
// pack_scalings.cl prepares what it needs of each column, and says for which scales it holds.
//
// OUT_TYPE and OUT_C are in common.cl, BLOCK_N is in tile.cl, and FUSED, WRITE_* and the activations are in epilogue.cl.

typedef struct {
    __global const int *scales;  // of the tile's columns
    int usual;                   // whether they can be used
    int weight_zero;
} Scaling;

#if FUSED
#define find_scaling(scales, lane, epilogue) (Scaling){0, 0, WEIGHT_ZERO}  // a model's formula does its own scaling
#else
// This comes before the sums, so that the scales are in the cache when those are done. Any scale says if all are usual.
INLINE Scaling find_scaling(__global const int *scales, uint lane, EPILOGUE)
{
    return (Scaling){scales, settled(scales[lane * 8 % BLOCK_N]), settled(WEIGHT_ZERO)};
}

INLINE void write_scaled(__global OUT_TYPE *out, Run sums, __global const int *first_scale, uint group, uint row, uint column,
                         EPILOGUE)
{
#if WRITE_CHANNELS && WRITE_WIDTH == 8
    WideRun scales = (int8)(constant_words(first_scale), constant_words(first_scale + 4));
#elif WRITE_CHANNELS
    WideRun scales = *(__global const WideRun *)first_scale;
#else
    WideRun scales = *first_scale;
#endif
    UNROLL for (uint i = 0; i < WRITE_WIDTH; i++) {
        const int sum = LANE(sums, i), scale = LANE(scales, i);
        const int upper = (uint)(2 * epilogue[2] + 1) << (scale - 1 & 31);
        LANE(sums, i) = upper_word(sum, scale & ~31, with_sign(0x40000000, sum), upper + (sum >> 31)) >> (scale & 31);
        if (RELU || WRITE_WIDTH < 4)
            LANE(sums, i) = max(LANE(sums, i), epilogue[3]);
        if (RELU6 || WRITE_WIDTH < 4)
            LANE(sums, i) = min(LANE(sums, i), epilogue[4]);
    }
    __global OUT_TYPE *to = out + result_at(group, row, column);
#define SATURATED PASTE(saturated_, OUT_TYPE)
    const bool exists = (row < ROWS) & (column < OUT_C);
#if WRITE_WIDTH == 8
    const uint2 words = (uint2)(settled(SATURATED(sums.lo)), settled(SATURATED(sums.hi)));
    if (exists)
        GLOBAL_VEC(uint, 2, to) = words;
#elif WRITE_WIDTH == 4
    if (exists)
        *(__global uint *)to = SATURATED(sums);
#else
    if (exists)
        WRITE(OUT_TYPE, WRITE_WIDTH, to, sums);
#endif
}
#endif
