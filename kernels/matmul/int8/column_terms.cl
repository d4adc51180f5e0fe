// For 8-bit products of values as they are stored: each column's -zx sum (w - zw), after the packed weights.
//
// One work-item sums one column. A group has `pitch` of them, and a column's weights are neighbours.
//
// zx and zw are the zero points of the input and the weights. IN_TYPE (common.cl) is the weights' type.
// SHIFTED  the product takes 128 from the values and from their zero points

KERNEL void column_terms(__global int *restrict packed, __global const IN_TYPE *restrict weights, EPILOGUE,
                         int first, int groups, int pitch, int columns, int depth)
{
    const uint group = GLOBAL_INDEX / pitch, column = GLOBAL_INDEX % pitch;
    if (group >= groups)
        return;
    uint sum = 0;
    for (uint k = 0; k < depth && column < columns; k++)
        sum += weights[(group * columns + column) * depth + k] - WEIGHT_ZERO;
#if SHIFTED
    packed[first + GLOBAL_INDEX] = -sum * (INPUT_ZERO - 128);
#else
    packed[first + GLOBAL_INDEX] = -sum * INPUT_ZERO;
#endif
}
