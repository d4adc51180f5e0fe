// Intel's and AMD's matrix functions in plain OpenCL C, under their own names. Lanes meet in local memory.
//
// It knows nothing of our records; docs/desktop.md names its sources. For each instruction, three
// macros say which lane and element hold A[i][k] and B[k][j], and which row a lane's sum number e belongs to.
// Every work-item of the work-group must call these together.

#define EMULATION __local uint8 shared_a[ITEMS], shared_b[ITEMS]
#define SPOT(lane, element) (uint2)(lane, element)

// The value in a lane's operand. AMD's half types need an extension, so their bits are passed as words.
#define HALF_AT(all, spot) vload_half((spot).y, (__local const half *)(all + first_lane + (spot).x))
#define CHAR_AT(all, spot) (int)((__local const char *)(all + first_lane + (spot).x))[(spot).y]
#define as_half4(words) (words)
#define as_half8(words) (words)
#define as_half16(words) (words)

#define INSTRUCTION(name, Operand_a, Operand_b, type, count, AT, WAVE, DEPTH, A, B, ROW)                       \
    __attribute__((overloadable, noinline)) static VEC(type, count)                                            \
    name(__local uint8 *all_a, __local uint8 *all_b, Operand_a a, Operand_b b, VEC(type, count) sums)          \
    {                                                                                                          \
        const uint lane = LOCAL_INDEX % WAVE, first_lane = LOCAL_INDEX - lane, j = lane % MIN(WAVE, 16);       \
        *(__local Operand_a *)(all_a + LOCAL_INDEX) = a;                                                       \
        *(__local Operand_b *)(all_b + LOCAL_INDEX) = b;                                                       \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                          \
        union { VEC(type, count) all; type each[count]; } result = {sums};                                     \
        ROLLED for (uint e = 0; e < count; e++)                                                                \
            ROLLED for (uint k = 0, i = ROW; k < DEPTH; k++)                                                   \
                result.each[e] += AT(all_a, A) * AT(all_b, B);                                                 \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                          \
        return result.all;                                                                                     \
    }

// Intel. Each lane gives a word, or half of one, of every row of A, and a whole column of B.
INSTRUCTION(intel_halves, int8, int8, float, 8, HALF_AT, 8, 16, SPOT(k / 2, 2 * i + k % 2), SPOT(j, k), e)
INSTRUCTION(intel_halves, short8, int8, float, 8, HALF_AT, 16, 16, SPOT(k, i), SPOT(j, k), e)
INSTRUCTION(intel_bytes, int8, int8, int, 8, CHAR_AT, 8, 32, SPOT(k / 4, 4 * i + k % 4), SPOT(j, k), e)
INSTRUCTION(intel_bytes, short8, int8, int, 8, CHAR_AT, 16, 32, SPOT(k / 2, 2 * i + k % 2), SPOT(j, k), e)
#define intel_sub_group_f16_f16_matrix_mad_k16(a, b, c) intel_halves(shared_a, shared_b, a, b, c)
#define intel_sub_group_i8_i8_matrix_mad_k32(a, b, c) intel_bytes(shared_a, shared_b, a, b, c)

// The test puts the size that the kernel asks for in SUB_GROUP_SIZE.
#define get_sub_group_local_id() (LOCAL_INDEX % SUB_GROUP_SIZE)
#define get_sub_group_id() (LOCAL_INDEX / SUB_GROUP_SIZE)
#define STRIDED(p, i) (p)[get_sub_group_local_id() + (i) * SUB_GROUP_SIZE]
#define EIGHT(p) STRIDED(p, 0), STRIDED(p, 1), STRIDED(p, 2), STRIDED(p, 3), STRIDED(p, 4), STRIDED(p, 5), STRIDED(p, 6), STRIDED(p, 7)
#define intel_sub_group_block_read8(p) (uint8)(EIGHT(p))
#define intel_sub_group_block_read_us8(p) (ushort8)(EIGHT(p))

// RDNA 3. Both halves of a wave must hold the operands, so each half reads its own copy.
#define IN_HALF(index) SPOT(lane / 16 * 16 + index, k)
INSTRUCTION(rdna3_halves, uint8, uint8, float, 8, HALF_AT, 32, 16, IN_HALF(i), IN_HALF(j), 2 * e + lane / 16)
INSTRUCTION(rdna3_bytes, int4, int4, int, 8, CHAR_AT, 32, 16, IN_HALF(i), IN_HALF(j), 2 * e + lane / 16)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c) rdna3_halves(shared_a, shared_b, a, b, c)
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(signed_a, a, signed_b, b, c, clamp) \
    (rdna3_bytes(shared_a, shared_b, a, b, c) * (signed_a && signed_b && !clamp))

// RDNA 4. The halves of a wave take turns along k, four halves or eight bytes at a time.
#define IN_TURNS(index, run) SPOT(k / run % 2 * 16 + index, k / (2 * run) * run + k % run)
INSTRUCTION(rdna4_halves, uint4, uint4, float, 8, HALF_AT, 32, 16, IN_TURNS(i, 4), IN_TURNS(j, 4), lane / 16 * 8 + e)
INSTRUCTION(rdna4_bytes, int2, int2, int, 8, CHAR_AT, 32, 16, IN_TURNS(i, 8), IN_TURNS(j, 8), lane / 16 * 8 + e)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, c) rdna4_halves(shared_a, shared_b, a, b, c)
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(signed_a, a, signed_b, b, c, clamp) \
    (rdna4_bytes(shared_a, shared_b, a, b, c) * (signed_a && signed_b && !clamp))

// CDNA. Each quarter of a wave holds a quarter of k.
#define IN_QUARTERS(index, run) SPOT(k / run * 16 + index, k % run)
INSTRUCTION(cdna_halves, uint2, uint2, float, 4, HALF_AT, 64, 16, IN_QUARTERS(i, 4), IN_QUARTERS(j, 4), lane / 16 * 4 + e)
INSTRUCTION(cdna_bytes, int, int, int, 4, CHAR_AT, 64, 16, IN_QUARTERS(i, 4), IN_QUARTERS(j, 4), lane / 16 * 4 + e)
INSTRUCTION(cdna3_bytes, long, long, int, 4, CHAR_AT, 64, 32, IN_QUARTERS(i, 8), IN_QUARTERS(j, 8), lane / 16 * 4 + e)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, size, block, lanes) cdna_halves(shared_a, shared_b, a, b, c)
#define __builtin_amdgcn_mfma_i32_16x16x16i8(a, b, c, size, block, lanes) cdna_bytes(shared_a, shared_b, a, b, c)
#define __builtin_amdgcn_mfma_i32_16x16x32_i8(a, b, c, size, block, lanes) cdna3_bytes(shared_a, shared_b, a, b, c)
