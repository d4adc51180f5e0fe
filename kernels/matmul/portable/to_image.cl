// Copies an NHWC input into an image, for the form `images`. A row of the image is a row of pixels.
//
// One work-item copies one texel, which holds four channels.
//
// LOAD_WIDTH  channels in one read of the input
// The tensor is in common.cl.

#define PIXEL_TEXELS (IN_G * IN_C / 4)

KERNEL void to_image(__write_only image2d_t image, __global const IN_TYPE *restrict in)
{
    const uint texel = GLOBAL_INDEX % (IN_W * PIXEL_TEXELS), row = GLOBAL_INDEX / (IN_W * PIXEL_TEXELS);
    if (row >= IN_N * IN_H)
        return;
    in += row / IN_H * IN_STRIDE_N + row % IN_H * IN_STRIDE_H + texel / PIXEL_TEXELS * IN_STRIDE_W + texel % PIXEL_TEXELS * 4;
#if IN_START
    in += IN_START;
#endif
    float4 values;
    UNROLL for (uint i = 0; i < 4; i += LOAD_WIDTH) {
        VEC(float, LOAD_WIDTH) some = READ(IN_TYPE, LOAD_WIDTH, in + i);
        UNROLL for (uint lane = 0; lane < LOAD_WIDTH; lane++)
            LANE(values, i + lane) = LANE(some, lane);
    }
    write_imagef(image, (int2)(texel, row), values);
}
