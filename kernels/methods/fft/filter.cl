// The spectra of the filters, computed once by the definition, since a filter has few taps.
//
// One work-item computes one frequency of one pair of channels: the conjugate spectrum a + ib, scaled for
// the inverse transform. It is stored as the real matrix [a b; -b a], so that the complex products of all
// channels are one real matrix product. The shape comes as arguments, so layers share the program.
//
// SIZE is in line.cl. IN_TYPE (common.cl) is the weights' type.

KERNEL void fft_filter(__global float *restrict filters, __global const IN_TYPE *restrict weights, int inputs,
                       int outputs, int kernel_y, int kernel_x, int dilation_y, int dilation_x)
{
    const uint out = GLOBAL_INDEX % outputs, in = GLOBAL_INDEX / outputs % inputs;
    const uint frequency = GLOBAL_INDEX / outputs / inputs;
    if (frequency >= LINES * SIZE)
        return;
    weights += (out * inputs + in) * kernel_y * kernel_x;
    float2 sum = 0;
    for (uint y = 0; y < kernel_y; y++)
        for (uint x = 0; x < kernel_x; x++)
            sum += READ(IN_TYPE, 1, weights + y * kernel_x + x)
                   * turn(frequency / SIZE * y * dilation_y + frequency % SIZE * x * dilation_x);
    sum *= 1.0f / (SIZE * SIZE);
    filters += ((frequency * inputs + in) * 2 * outputs + out) * 2;
    GLOBAL_VEC(float, 2, filters) = sum;
    GLOBAL_VEC(float, 2, filters + 2 * outputs) = (float2)(-sum.y, sum.x);
}
