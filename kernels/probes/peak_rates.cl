// Kernels that do nothing but one kind of work, as fast as the device can.

#if COPYING
KERNEL void copy_memory(__global float4 *restrict to, __global const float4 *restrict from)
{
    UNROLL for (uint i = 0; i < PIECES; i++)
        to[(GROUP_INDEX * PIECES + i) * ITEMS + LOCAL_INDEX] = from[(GROUP_INDEX * PIECES + i) * ITEMS + LOCAL_INDEX];
}
#else
// One work-item advances CHAINS independent vectors of sums, `rounds` times. STEP is one multiply-add.
KERNEL void multiply_add(__global VEC(ACC, WIDTH) *out, int rounds)
{
    const uint word = GLOBAL_INDEX * 0x01030507 & 0x3bff3bff;  // small numbers, however they are read
    const ACC factor = (ACC)(rounds < 0 ? 2 : -1), term = (ACC)(word % 8);
    VEC(ACC, WIDTH) sums[CHAINS];
    UNROLL for (uint i = 0; i < CHAINS; i++)
        UNROLL for (uint lane = 0; lane < WIDTH; lane++)
            LANE(sums[i], lane) = (ACC)(word % 64 + i + lane);
    ROLLED for (int round = 0; round < rounds; round++)
        UNROLL for (uint i = 0; i < CHAINS * DEPTH; i++)
            STEP(sums[i % CHAINS]);
    UNROLL for (uint i = 1; i < CHAINS; i++)
        sums[0] += sums[i];
    out[GLOBAL_INDEX] = sums[0];
}
#endif
