// The bias in the type of an f16 layer, for a user's kernel.
//
// COUNT  output channels

KERNEL void half_bias(__global half *restrict out, __global const float *restrict bias)
{
    if (GLOBAL_INDEX < COUNT)
        vstore_half(bias[GLOBAL_INDEX], GLOBAL_INDEX, out);
}
