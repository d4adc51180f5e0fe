// Copies weights into the order in which the matrix units read them, once. The shape comes as arguments, so that
// one program serves every layer.
//
// One work-item writes one element. The order is group, block of columns, step, and round. Within a round:
// - for gemm_mma, it is warp, fragment or pair of them, lane, fragment of the pair, piece, and element of a word;
// - for gemm_wgmma, it is leading part or rest, fragment, piece, column, and element of the piece.
//
// WARPGROUPS     the order is that of gemm_wgmma
// RESTS          it needs the words of the correcting product (tile.cl) too
// ELEMENT_BYTES  the size of OUT_TYPE
// GAP            the value of places past the matrix: zero, or the weights' zero point
// ROUND_TO_TF32  weights are rounded to tf32 here, since the matrix units would cut the bits off
// The types are in common.cl, and NUMBERS is as in weights/pack.cl. IN is the weights.

#define WORD (4 / ELEMENT_BYTES)
#define TAKE(name, size) const uint name = rest % (size); rest /= (size)

INLINE float rounded(float value, uint dropped_bits)
{
    return isnan(value) ? value : as_float(as_uint(value) + (1u << dropped_bits - 1) & ~0u << dropped_bits);
}

// `taps_x` is 1 in a narrow product, whose columns hold the window's columns side by side, `spacing` apart.
#ifdef NUMBERS
INLINE
#else
KERNEL
#endif
void pack_fragments(__global OUT_TYPE *restrict packed, __global const IN_TYPE *restrict weights, EPILOGUE,
                    int count, int frags_n, int run_columns, int warps_n, int step_pieces, int real_pieces,
                    int chunk_steps, int steps, int blocks_n, int tap_pieces, int kernel_x, int taps_x, int fold,
                    int spacing, int taps, int depth, int channels, int columns,
                    int group_stride, int tap_stride, int channel_stride, int column_stride)
{
    uint rest = GLOBAL_INDEX;
    if (rest >= count)
        return;
    TAKE(within, WORD);
#if WARPGROUPS
    TAKE(word, 4);
    TAKE(own, 8);
    TAKE(second, 2);
    TAKE(frag, frags_n);
    TAKE(is_rest, 1 + RESTS);
#else
    const uint paired = 2 - frags_n % 2;
    TAKE(second, 2);
    TAKE(of_pair, paired);
    TAKE(word, 4);
    TAKE(own, 8);
    TAKE(pair, frags_n / paired);
    const uint frag = pair * paired + of_pair;
#endif
    TAKE(warp, warps_n);
    TAKE(round, step_pieces / 2);
    TAKE(step, steps);
    TAKE(block, blocks_n);
    const uint of_lane = frag * 2 + own % 2;
    const uint across = (block * warps_n + warp) * frags_n * 8 + (of_lane / run_columns * 4 + own / 2) * run_columns
                        + of_lane % run_columns, column = across % spacing;
    const uint piece = step % chunk_steps * real_pieces + 2 * round + second;
    const uint place = ((step / chunk_steps * tap_pieces + piece % tap_pieces) * 4 + word) * WORD + within;
    const uint first_x = piece / tap_pieces % taps_x * fold;  // the last taps overlap, as in tap_at of gather.cl
    const uint x = MIN(first_x, kernel_x - fold) + place / depth + across / spacing;
    // A left matrix from im2col has one tap, which holds all those of the weights.
    const uint row = (piece / tap_pieces / taps_x * kernel_x + x) * depth + place % depth;
    ACC value = GAP;
    if (2 * round + second < real_pieces && place < fold * depth && x >= first_x && x < kernel_x && row < taps * channels
        && column < columns)
        value = READ(IN_TYPE, 1, weights + (rest * group_stride + row / channels * tap_stride + row % channels * channel_stride
                                            + column * column_stride));
#if RESTS
    const float lead = rounded(value, 13);
    ((__global uint *)packed)[GLOBAL_INDEX] =
        is_rest ? as_uint(rounded(lead, 16)) >> 16 | as_uint(rounded(value - lead, 16)) & 0xffff0000 : as_uint(lead);
#else
#if ROUND_TO_TF32
    value = rounded(value, 13);
#endif
    WRITE(OUT_TYPE, 1, packed + GLOBAL_INDEX, value);
#endif
}

#ifdef NUMBERS
KERNEL void pack_now(__global OUT_TYPE *restrict packed, __global const IN_TYPE *restrict weights, EPILOGUE)
{
    pack_fragments(packed, weights, epilogue, NUMBERS);
}
#endif
