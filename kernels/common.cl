// Shared by every kernel: vector types by width, typed reads and writes, and the epilogue.
//
// ACC          the type that sums are kept in: float, int, or half where the device computes in it
// OUT_TYPE     the stored type of the tensor that `write_run` writes
// WRITE_WIDTH  elements in one such write; they are neighbouring channels if WRITE_CHANNELS, else pixels
// FINISH       apply the epilogue: bias, activation and, for int sums, requantisation
//
// READ and WRITE need addresses aligned to the whole vector. The host picks widths that divide every
// stride, because NVIDIA's compiler turns the unaligned vloadn into scalar loads.

#if HALF_MATH
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// PoCL's wheel calls built-ins such as vload_half out of line unless the caller is flattened.
#if FLATTEN
#define FLAT __attribute__((flatten))
#else
#define FLAT
#endif
#define INLINE static inline __attribute__((always_inline)) FLAT
#define KERNEL __kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) FLAT

// A long launch is cut into several with a global offset, which get_group_id does not count.
#define GROUP_INDEX ((uint)get_group_id(0) + (uint)get_global_offset(0) / ITEMS)
#define LOCAL_INDEX ((uint)get_local_id(0))
#define GLOBAL_INDEX ((uint)get_global_id(0))

#define float1 float
#define half1 half
#define int1 int
#define short1 short
#define char1 char
#define uchar1 uchar
#define convert_float1(x) ((float)(x))
#define convert_half1(x) ((half)(x))
#define convert_int1(x) ((int)(x))
#define convert_short1(x) ((short)(x))
#define convert_char1(x) ((char)(x))
#define convert_uchar1(x) ((uchar)(x))
#define vloada_half1 vload_half
#define vstorea_half1 vstore_half
#define VEC(type, n) PASTE(type, n)
#define CONVERT(type, n) PASTE(convert_, VEC(type, n))
#define LANE(vector, i) (((ACC *)&(vector))[i])
#define LOCAL_VEC(n, p) (*(__local VEC(ACC, n) *)(p))
#define GLOBAL_VEC(type, n, p) (*(__global VEC(type, n) *)(p))

// n stored elements at p, as a vector of ACC.
#define READ(type, n, p) PASTE(READ_, type)(n, p)
#if HALF_MATH
#define READ_float(n, p) CONVERT(half, n)(GLOBAL_VEC(float, n, p))
#define READ_half(n, p) GLOBAL_VEC(half, n, p)
#define WIDEN(n, value) CONVERT(float, n)(value)
#else
#define WIDEN(n, value) (value)
#define READ_float(n, p) GLOBAL_VEC(float, n, p)
#define READ_half(n, p) vloada_half##n(0, p)
#endif
#define READ_short(n, p) CONVERT(int, n)(GLOBAL_VEC(short, n, p))
#define READ_uchar(n, p) CONVERT(int, n)(GLOBAL_VEC(uchar, n, p))
#define READ_char(n, p) CONVERT(int, n)(GLOBAL_VEC(char, n, p))

// A vector of n floats or ints, stored at p.
#define WRITE(type, n, p, value) PASTE(WRITE_, type)(n, p, value)
#define WRITE_float(n, p, value) GLOBAL_VEC(float, n, p) = (value)
#define WRITE_half(n, p, value) vstorea_half##n(value, 0, p)
#define WRITE_short(n, p, value) GLOBAL_VEC(short, n, p) = CONVERT(short, n)(value)
#define WRITE_uchar(n, p, value) GLOBAL_VEC(uchar, n, p) = CONVERT(uchar, n)(value)
#define WRITE_char(n, p, value) GLOBAL_VEC(char, n, p) = CONVERT(char, n)(value)

// The `epilogue` buffer is laid out by tuner.kernels.operands.
#if QUANTISED
#define WIDE int
#define INPUT_ZERO epilogue[0]
#define WEIGHT_ZERO epilogue[1]
#define READ_INPUT(n, p) (READ(IN_TYPE, n, p) - INPUT_ZERO)
#else
#define WIDE float
#define READ_INPUT(n, p) READ(IN_TYPE, n, p)
#endif
#define EPILOGUE __global const WIDE *epilogue

#ifdef WRITE_WIDTH
typedef VEC(ACC, WRITE_WIDTH) Run;
typedef VEC(WIDE, WRITE_WIDTH) WideRun;

#if QUANTISED
// Scales by multiplier * 2^(exponent - 31), rounding twice as Arm Compute Library and TFLite do.
INLINE int requantise(int sum, uint channel, EPILOGUE)
{
    __global const int *rows = epilogue + 8 + channel;
#if BIAS
    sum += rows[0];
#endif
    const uint row = SLOPES && sum < 0 ? 3 : 1;
    const int multiplier = rows[row * ALL_CHANNELS], exponent = rows[(row + 1) * ALL_CHANNELS];
    long value = sum;
    if (exponent > 0)
        value = MAX(MIN(value * (1L << exponent), 2147483647L), -2147483647L);
    // Equal to adding 2^30, or 1 - 2^30 below zero, and dividing towards zero.
    value = (value * multiplier + (1L << 30)) >> 31;
    if (exponent < 0)
        value = (value + (1L << (-exponent - 1)) - (value < 0)) >> -exponent;
    value += epilogue[2];
    return (int)MAX(MIN(value, (long)epilogue[4]), (long)epilogue[3]);
}
#elif WRITE_CHANNELS
#define PER_CHANNEL(row) GLOBAL_VEC(float, WRITE_WIDTH, epilogue + row * ALL_CHANNELS + channel)
#else
#define PER_CHANNEL(row) epilogue[row * ALL_CHANNELS + channel]
#endif

// `channel` is the run's first, counted over all groups.
INLINE void write_run(__global OUT_TYPE *to, Run sums, uint channel, EPILOGUE)
{
    WideRun value = WIDEN(WRITE_WIDTH, sums);
#if FINISH && QUANTISED
    UNROLL for (int i = 0; i < WRITE_WIDTH; i++)
        LANE(value, i) = requantise(LANE(value, i), channel + i * WRITE_CHANNELS, epilogue);
#elif FINISH
#if BIAS
    value += PER_CHANNEL(0);
#endif
#if SLOPES
    value = value < 0.0f ? value * PER_CHANNEL(1) : value;
#endif
#if RELU
    value = value < 0.0f ? (WideRun)(0.0f) : value;
#endif
#if RELU6
    value = value > 6.0f ? (WideRun)(6.0f) : value;
#endif
#endif
    WRITE(OUT_TYPE, WRITE_WIDTH, to, value);
}
#endif
