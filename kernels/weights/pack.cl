// Copies weights into the order that a kernel reads them in, once. The shape comes as arguments, so
// that one program serves every layer.
//
// One work-item writes four neighbouring elements. Their index is split into digits, fastest first; a
// digit adds its `step` to the group (axis 0), the row (1) or the column (2) of the weight matrix. A row is
// tap * pitch + channel.
//
// IMAGE      the packed weights are an image of four values a texel
// AS_STORED  8-bit weights keep their zero point, which also fills the places past the matrix. Otherwise it
//            is subtracted, and those places get zero.
// NUMBERS    are the shape's arguments, in a program for weights that are packed in every run
// The types and QUANTISED are in common.cl; IN is the weights.

#define DIGIT(i) int size##i, int axis##i, int step##i
#define TAKE(i)                                    \
    {                                              \
        const uint part = rest % size##i * step##i; \
        rest /= size##i;                           \
        group += axis##i == 0 ? part : 0;          \
        row += axis##i == 1 ? part : 0;            \
        column += axis##i == 2 ? part : 0;         \
    }

#ifdef NUMBERS
INLINE
#else
KERNEL
#endif
void pack_weights(
#if IMAGE
    __write_only image2d_t packed,
#else
    __global OUT_TYPE *restrict packed,
#endif
    __global const IN_TYPE *restrict weights, EPILOGUE, int quads, int image_width, int pitch,
    int taps, int channels, int columns, int group_stride, int tap_stride, int channel_stride, int column_stride,
    DIGIT(0), DIGIT(1), DIGIT(2), DIGIT(3), DIGIT(4), DIGIT(5))
{
    const uint quad = GLOBAL_INDEX;
    if (quad >= quads)
        return;
#if AS_STORED
    VEC(ACC, 4) values = WEIGHT_ZERO;
#else
    VEC(ACC, 4) values = 0;
#endif
    UNROLL for (uint i = 0; i < 4; i++) {
        uint rest = quad * 4 + i, group = 0, row = 0, column = 0;
        TAKE(0) TAKE(1) TAKE(2) TAKE(3) TAKE(4) TAKE(5)
        const uint tap = row / pitch, channel = row % pitch;
        if (rest == 0 && tap < taps && channel < channels && column < columns) {
            const uint at = group * group_stride + tap * tap_stride + channel * channel_stride + column * column_stride;
            LANE(values, i) = READ(IN_TYPE, 1, weights + at);
#if QUANTISED && !AS_STORED
            LANE(values, i) -= WEIGHT_ZERO;
#endif
        }
    }
#if IMAGE
    write_imagef(packed, (int2)(quad % image_width, quad / image_width), values);
#else
    WRITE(OUT_TYPE, 4, packed + quad * 4, values);
#endif
}

#ifdef NUMBERS
KERNEL void pack_now(
#if IMAGE
    __write_only image2d_t packed,
#else
    __global OUT_TYPE *restrict packed,
#endif
    __global const IN_TYPE *restrict weights, EPILOGUE)
{
    pack_weights(packed, weights, epilogue, NUMBERS);
}
#endif
