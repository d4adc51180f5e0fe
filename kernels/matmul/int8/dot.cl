// Adds the four products of two words' bytes to a sum.
//
// DOT     the instruction: 1 is NVIDIA's, 2 is cl_khr_integer_dot_product, 3 is cl_arm_integer_dot_product_int8,
//         4 is cl_arm_integer_dot_product_accumulate_int8, and 5 is cl_qcom_dot_product8
// SIGNED  the bytes are signed. Qualcomm multiplies signed bytes by unsigned ones, so there `b`'s are the other kind.

#if DOT == 3
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#elif DOT == 4
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_accumulate_int8 : enable
#elif DOT == 5
#pragma OPENCL EXTENSION cl_qcom_dot_product8 : enable
#endif

INLINE int dot_bytes(uint a, uint b, int sum)
{
#if DOT == 1 && SIGNED
    asm volatile("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
#elif DOT == 1
    asm volatile("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
#elif DOT == 2 && SIGNED
    sum = (uint)sum + dot_4x8packed_ss_int(a, b);
#elif DOT == 2
    sum = (uint)sum + dot_4x8packed_uu_uint(a, b);
#elif DOT == 4 && SIGNED
    sum = arm_dot_acc(as_char4(a), as_char4(b), sum);
#elif DOT == 4
    sum = arm_dot_acc(as_uchar4(a), as_uchar4(b), (uint)sum);
#elif DOT == 5
    sum = SIGNED ? qcom_dot8_acc(a, b, sum) : qcom_dot8_acc(b, a, sum);
#elif SIGNED
    sum = (uint)sum + arm_dot(as_char4(a), as_char4(b));
#else
    sum = (uint)sum + arm_dot(as_uchar4(a), as_uchar4(b));
#endif
    return sum;
}
