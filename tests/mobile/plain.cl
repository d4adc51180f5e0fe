// The yardstick: a 1x1 layer of 256 to 1,024 channels, in blocks of 4x4x4, with every vector in a variable.
#define DEPTH 64     // vectors in a row of the input
#define COLUMNS 256  // vectors in a row of the weights and of the output
#define ADD_ROW(sum, row)                                                  \
    {                                                                      \
        const float4 x = in[row * DEPTH];                                  \
        sum = fma(x.s3, w3, fma(x.s2, w2, fma(x.s1, w1, fma(x.s0, w0, sum)))); \
    }

__kernel void plain(__global float4 *restrict out, __global const float4 *restrict in,
                    __global const float4 *restrict weights)
{
    const int top = get_global_id(0) / COLUMNS * 4, column = get_global_id(0) % COLUMNS;
    float4 first = 0, second = 0, third = 0, fourth = 0;
    in += top * DEPTH;
    weights += column;
    for (int step = 0; step < DEPTH; step++, in++, weights += 4 * COLUMNS) {
        const float4 w0 = weights[0], w1 = weights[COLUMNS], w2 = weights[2 * COLUMNS], w3 = weights[3 * COLUMNS];
        ADD_ROW(first, 0) ADD_ROW(second, 1) ADD_ROW(third, 2) ADD_ROW(fourth, 3)
    }
    out += top * COLUMNS + column;
    out[0] = first, out[COLUMNS] = second, out[2 * COLUMNS] = third, out[3 * COLUMNS] = fourth;
}
