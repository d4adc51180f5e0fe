// One matrix instruction, as a record of instructions.py describes it. A holds filters, and B holds pixels.
//
// LANES        work-items of the sub-group that runs it
// FILTERS      rows of A and of the sums
// PIXELS       columns of B and of the sums
// SUMS         sums that a lane holds
// SHARES       lanes that share out the depth of one column of B
// WORDS        words of B that a lane holds
// VALUE_BYTES  bytes of a value of A or B
// MULTIPLY     MULTIPLY(a, b, sums) gives the new sums
// INTEL        a lane holds a word or less of every row of A. Otherwise A lies as B does.
// BLOCK_READ   the function that then reads A
// ACC, ITEMS and KERNEL are in common.cl.

#define uint1 uint
typedef VEC(ACC, SUMS) Sums;
typedef VEC(uint, WORDS) Pixels;

#if INTEL
#undef KERNEL
#define KERNEL __kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1), intel_reqd_sub_group_size(LANES)))
#define LANE_INDEX get_sub_group_local_id()
#define SUB_GROUP_INDEX get_sub_group_id()
#if LANES == 16
#define FILTER_PART ushort
#else
#define FILTER_PART uint
#endif
typedef VEC(FILTER_PART, FILTERS) Filters;
#else
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define LANE_INDEX (LOCAL_INDEX % LANES)
#define SUB_GROUP_INDEX (LOCAL_INDEX / LANES)
#define FILTER_PART uint
typedef Pixels Filters;
#endif
