// Copies weights into the order in which the lanes of gemm_mma read them, once. The shape comes as
// arguments, so that one program serves every layer.
//
// One work-item writes one element. The order is group, block of columns, step, two pieces of the step,
// warp, fragment or pair of them, lane, fragment of the pair, piece of the two, and element of a word.
//
// ELEMENT_BYTES  the size of OUT_TYPE
// GAP            the value of places past the matrix: zero, or the weights' zero point
// ROUND_TO_TF32  weights are rounded to tf32 here, since the matrix units would cut the bits off
// The types are in common.cl; IN is the weights.

#define WORD (4 / ELEMENT_BYTES)
#define TAKE(name, size) const uint name = rest % (size); rest /= (size)

KERNEL void pack_fragments(__global OUT_TYPE *restrict packed, __global const IN_TYPE *restrict weights, EPILOGUE,
                           int count, int frags_n, int run_frags, int warps_n, int step_pieces, int real_pieces,
                           int chunk_steps, int steps, int blocks_n, int tap_pieces, int kernel_x, int fold,
                           int taps, int depth, int channels, int columns,
                           int group_stride, int tap_stride, int channel_stride, int column_stride)
{
    uint rest = GLOBAL_INDEX;
    if (rest >= count)
        return;
    const uint paired = 2 - frags_n % 2;
    TAKE(within, WORD);
    TAKE(second, 2);
    TAKE(of_pair, paired);
    TAKE(word, 4);
    TAKE(own, 8);
    TAKE(pair, frags_n / paired);
    TAKE(warp, warps_n);
    TAKE(round, step_pieces / 2);
    TAKE(step, steps);
    TAKE(block, blocks_n);
    const uint frag = pair * paired + of_pair;
    const uint column = (block * warps_n + warp) * frags_n * 8
                        + ((frag / run_frags * 4 + own / 2) * run_frags + frag % run_frags) * 2 + own % 2;
    const uint piece = step % chunk_steps * real_pieces + 2 * round + second, taps_x = CEIL_DIV(kernel_x, fold);
    const uint place = ((step / chunk_steps * tap_pieces + piece % tap_pieces) * 4 + word) * WORD + within;
    const uint x = piece / tap_pieces % taps_x * fold + place / depth, tap = piece / tap_pieces / taps_x * kernel_x + x;
    // A left matrix from im2col has one tap, which holds all those of the weights.
    const uint row = tap * depth + place % depth;
    ACC value = GAP;
    if (2 * round + second < real_pieces && place < fold * depth && x < kernel_x && row < taps * channels && column < columns)
        value = READ(IN_TYPE, 1, weights + (rest * group_stride + row / channels * tap_stride + row % channels * channel_stride
                                            + column * column_stride));
#if ROUND_TO_TF32
    value = isnan(value) ? value : as_float(as_uint(value) + 0x1000 & 0xffffe000);
#endif
    WRITE(OUT_TYPE, 1, packed + GLOBAL_INDEX, value);
}
