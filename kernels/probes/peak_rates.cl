// Kernels that do nothing but one kind of work, as fast as the device can.
//
// COPYING  the program copies memory; otherwise it does arithmetic
// PIECES   vectors that a work-item copies
// WIDTH    elements of a vector of sums
// CHAINS   such vectors of a work-item, which do not depend on one another
// STEP     STEP(sums) is one multiply-add on a vector, by the instructions that are being measured
// DEPTH    steps of each chain in one round of the loop
// ACC and ITEMS are in common.cl.

#if COPYING
KERNEL void copy_memory(__global float4 *restrict to, __global const float4 *restrict from)
{
    UNROLL for (uint i = 0; i < PIECES; i++)
        to[(GROUP_INDEX * PIECES + i) * ITEMS + LOCAL_INDEX] = from[(GROUP_INDEX * PIECES + i) * ITEMS + LOCAL_INDEX];
}
#else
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
