// For 8 bits: a term for each column, and then a scale for each, after the packed weights. A work-item makes both.
//
// The term is what the sums lack: the bias, and -zx sum (w - zw) for the zero points of the input and the weights.
// The scale is for scaling.cl: the multiplier, with a shift in its five lowest bits, which a float32 leaves empty.
// That way holds for the usual scales, which shift down by 2 to 22 bits beyond the multiplier's 31. If any channel
// of a group has another, all its scales are zero.
//
// A group has `pitch` columns here, and a column's weights are neighbours. IN_TYPE (common.cl) is their type.

KERNEL void pack_scalings(__global int *restrict packed, __global const IN_TYPE *restrict weights, EPILOGUE,
                          int first, int groups, int pitch, int columns, int depth)
{
    const uint group = GLOBAL_INDEX / pitch, column = GLOBAL_INDEX % pitch;
    if (group >= groups)
        return;
    const uint channels = groups * columns, channel = group * columns + MIN(column, columns - 1);
    __global const int *biases = epilogue + $HEADER_WORDS, *multipliers = biases + channels, *exponents = multipliers + channels;
    uint sum = 0;
    for (uint k = 0; k < depth; k++)
        sum += weights[channel * depth + k] - WEIGHT_ZERO;
    bool usual = true;
    for (uint other = group * columns; other < (group + 1) * columns; other++)
        usual &= (uint)(exponents[other] + 22) <= 20 && multipliers[other] % 32 == 0;
    packed[first + GLOBAL_INDEX] = column < columns ? biases[channel] - sum * INPUT_ZERO : 0;
    packed[first + groups * pitch + GLOBAL_INDEX] = usual ? multipliers[channel] - 1 - exponents[channel] : 0;
}
