// Nothing but the widest products of hopper.cl, as fast as the device can.
//
// STEP   STEP(sums) starts one product, by the instructions that are being measured
// DEPTH  such steps in one round of the loop
// ACC and ITEMS are in common.cl.

KERNEL void multiply_add(__global ACC *out, int rounds)
{
    __local uint words[2048] __attribute__((aligned(128)));
    const uint word = GLOBAL_INDEX * 0x01030507 & 0x3bff3bff;  // small numbers, however they are read
    for (uint i = LOCAL_INDEX; i < 2048; i += ITEMS)
        words[i] = word;
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint4 left = (uint4)(settled(word), settled(word + 1), settled(word + 2), settled(word + 3));
    ACC sums[128] = {0}, total = 0;
    UNROLL for (uint i = 0; i < 128; i++)
        SETTLE_SUM(sums[i]);
    ROLLED for (int round = 0; round < rounds; round++) {
        OPEN_PRODUCTS;
        UNROLL for (uint i = 0; i < DEPTH; i++)
            STEP(sums);
        CLOSE_PRODUCTS;
        AWAIT_PRODUCTS(0);
    }
    UNROLL for (uint i = 0; i < 128; i++) {
        SETTLE_SUM(sums[i]);
        total += sums[i];
    }
    out[GLOBAL_INDEX] = total;
}
