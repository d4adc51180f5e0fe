// Shared by every kernel: vector types by width, and typed reads and writes.
//
// Python defines a program's macros ahead of its files (core/source.py), and each file opens with those that it
// uses. A flag is 0 or 1, and may be left undefined for 0. These are the macros that many files share:
//
// ITEMS        work-items of a work-group; every launch has one dimension
// ACC          the type that sums are kept in: float, int or half
// QUANTISED    the layer has 8-bit values, and ACC is int
// FLOAT_TERMS  8-bit values are multiplied as floats, which add up EXACT_TERMS such products without rounding
// HALF_MATH    ACC is half
// NVIDIA       the device is an NVIDIA GPU
// ACQUIRING    it is known to have the lighter fences that came with compute capability 7.0
// FLATTEN      the platform is PoCL
// MESA         the platform is Mesa's rusticl. Version 25.0 reaches a struct's first member through a cast, which
//              keeps the struct in memory and miscompiles a copy of it. So there, structs start with `unused`.
// OWN_VECTORS  the device is a CPU, and a work-item computes with vectors of four or more
// TENSORS      in a whole model, declares the buffers that a generated formula reads; `tensors` passes them on
//
// IN is the tensor that a kernel reads and OUT the one that it writes. Either may be a workspace.
// IN_TYPE, OUT_TYPE          the stored type of an element
// IN_N, IN_H, IN_W           images, rows and columns
// IN_G, IN_C                 groups, and the channels of one group
// OUT_N, OUT_H, OUT_W, OUT_G, OUT_C  the same for OUT
// IN_STRIDE_*, OUT_STRIDE_*  elements between neighbours along each of those five axes
// IN_START                   the place of IN's first element, which is 0 unless IN is a slice of a wider tensor
// IN_PLANAR                  pixels are neighbours in IN's memory (NCHW); otherwise channels are (NHWC)
// RHS_TYPE                   the stored type of packed weights: IN_TYPE, or short for 8 bits less their zero point, or
//                            char for 8 bits that have none
//
// The window is the part of IN that one output pixel reads. A tap is one position in it.
// KERNEL_Y, KERNEL_X      taps down and across
// STEP_Y, STEP_X          the convolution's stride
// DILATION_Y, DILATION_X  pixels from one tap to the next
// PAD_Y, PAD_X            padding at the top and on the left
// PADDED                  some side has padding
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

// Without this hint, Intel's CPU compiler takes a work-item's vectors apart to make others across work-items.
#if OWN_VECTORS
#define KERNEL __kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1), vec_type_hint(float8))) FLAT
#else
#define KERNEL __kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) FLAT
#endif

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
// One element of a vector of any width, 1 included. Mesa keeps a vector in memory once its address is cast, so
// there we use a subscript, which is clang's own and not OpenCL C.
#if MESA
#define LANE(vector, i) __builtin_choose_expr(vec_step(vector) == 1, &(vector), vector)[i]
#else
#define LANE(vector, i) (((ACC *)&(vector))[i])
#endif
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
#define READ_char(n, p) CONVERT(ACC, n)(GLOBAL_VEC(char, n, p))

// Adds a * b to a vector of n sums, which hold the bits of floats until they are made WHOLE.
#if FLOAT_TERMS
#define EXACT_TERMS $EXACT_TERMS
#define AS(type, n) PASTE(as_, VEC(type, n))
#define ADD_TERM(n, sums, a, b) \
    sums = AS(int, n)(AS(float, n)(sums) + CONVERT(float, n)((VEC(int, n))(a)) * CONVERT(float, n)(b))
#define WHOLE(n, sums) CONVERT(int, n)(AS(float, n)(sums))
#endif

// A vector of n floats or ints, stored at p.
#define WRITE(type, n, p, value) PASTE(WRITE_, type)(n, p, value)
#define WRITE_float(n, p, value) GLOBAL_VEC(float, n, p) = (value)
#define WRITE_half(n, p, value) vstorea_half##n(value, 0, p)
#define WRITE_short(n, p, value) GLOBAL_VEC(short, n, p) = CONVERT(short, n)(value)
#define WRITE_uchar(n, p, value) GLOBAL_VEC(uchar, n, p) = CONVERT(uchar, n)(value)
#define WRITE_char(n, p, value) GLOBAL_VEC(char, n, p) = CONVERT(char, n)(value)
