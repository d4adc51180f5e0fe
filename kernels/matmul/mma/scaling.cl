// Requantising in five instructions. The general way takes longer than the matrix units do for a shallow sum.
//
// It holds for the usual scales, which shift down by 2 to 22 bits beyond the multiplier's 31. Then the result
// is in the product's upper word, and the output's zero point fits in the addend that rounds.
//
// OUT_TYPE and OUT_C are in common.cl, and WRITE_WIDTH, BIAS and the activations are in epilogue.cl.

#define QUICK_SCALING !SLOPES

INLINE bool usual_scales(uint channel, EPILOGUE)
{
    WideRun exponents = PER_CHANNEL(2);
    bool usual = true;
    UNROLL for (uint i = 0; i < WRITE_WIDTH; i++)
        usual &= (uint)(LANE(exponents, i) + 22) <= 20;
    return usual;
}

INLINE void write_scaled(__global OUT_TYPE *out, Run sums, uint group, uint row, uint column, EPILOGUE)
{
    const uint channel = channel_at(group, column);
    WideRun multipliers = PER_CHANNEL(1), shifts = -1 - PER_CHANNEL(2);
#if BIAS
    sums += PER_CHANNEL(0);
#endif
    UNROLL for (uint i = 0; i < WRITE_WIDTH; i++) {
        const int sum = LANE(sums, i), shift = LANE(shifts, i);
        const int upper = (uint)(2 * epilogue[2] + 1) << (shift - 1);
        LANE(sums, i) = upper_word(sum, LANE(multipliers, i), sum & 0x80000000 | 0x40000000, upper + (sum >> 31)) >> shift;
        if (RELU || WRITE_WIDTH < 4)
            LANE(sums, i) = max(LANE(sums, i), epilogue[3]);
        if (RELU6 || WRITE_WIDTH < 4)
            LANE(sums, i) = min(LANE(sums, i), epilogue[4]);
    }
    __global OUT_TYPE *to = out + result_at(group, row, column);
#define SATURATED PASTE(saturated_, OUT_TYPE)
    if ((row < ROWS) & (column < OUT_C))
#if WRITE_WIDTH == 8
        GLOBAL_VEC(uint, 2, to) = (uint2)(SATURATED(sums.lo), SATURATED(sums.hi));
#elif WRITE_WIDTH == 4
        *(__global uint *)to = SATURATED(sums);
#else
        WRITE(OUT_TYPE, WRITE_WIDTH, to, sums);
#endif
}
