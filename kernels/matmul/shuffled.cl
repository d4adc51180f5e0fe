// Matrix product with Intel's sub-groups, which share the left matrix without local memory.
//
// In a step, each lane reads one channel of every row, and shuffles then pass each lane's values to the rest.
// The weights come in block reads.
//
// LANES      work-items of a sub-group
// M0, N0     rows and columns that a lane sums; its columns are LANES apart
// SUBGROUPS  sub-groups of a work-group, one below the other
// The tensors are in common.cl.

#define BLOCKS_M CEIL_DIV(ROWS, M0 * SUBGROUPS)
#define BLOCKS_N CEIL_DIV(OUT_C, N0 * LANES)
#define TAP_STEPS CEIL_DIV(IN_C, LANES)
// A driver may rename a built-in function with a macro, as PoCL does, so its whole name is never given to PASTE.
#define READ_BLOCK PASTE(intel_sub_group_block_, PASTE(read, N0))
#define intel_sub_group_block_read1 intel_sub_group_block_read
#define as_float1 as_float

__attribute__((intel_reqd_sub_group_size(LANES)))
KERNEL void gemm_shuffled(__global OUT_TYPE *restrict out, __global const IN_TYPE *restrict lhs,
                          __global const uint *restrict rhs, EPILOGUE)
{
    const uint lane = get_sub_group_local_id(), group = GROUP_INDEX / (BLOCKS_M * BLOCKS_N), block_n = GROUP_INDEX % BLOCKS_N;
    const uint first_row = (GROUP_INDEX / BLOCKS_N % BLOCKS_M * SUBGROUPS + get_sub_group_id()) * M0;
    rhs += (group * BLOCKS_N + block_n) * (TAPS * TAP_STEPS * LANES * N0 * LANES);
    Origin origins[M0];
    VEC(float, N0) sums[M0];
    UNROLL for (uint m = 0; m < M0; m++) {
        origins[m] = row_origin(first_row + m, group);
        sums[m] = 0;
    }
    ROLLED for (uint step = 0; step < TAPS * TAP_STEPS; step++) {
        const uint tap = step / TAP_STEPS, channel = step % TAP_STEPS * LANES + lane;
        float a[M0];
        UNROLL for (uint m = 0; m < M0; m++) {
            a[m] = 0;
            if (tap_inside(origins[m], tap) & (IN_C % LANES == 0 || channel < IN_C))
                a[m] = READ(IN_TYPE, 1, lhs + (origins[m].offset + tap_offset(tap)) + channel * IN_STRIDE_C);
        }
        UNROLL for (uint k = 0; k < MIN(LANES, IN_C); k++) {
            const VEC(float, N0) b = PASTE(as_float, N0)(READ_BLOCK(rhs + (step * LANES + k) * (N0 * LANES)));
            UNROLL for (uint m = 0; m < M0; m++)
                sums[m] += intel_sub_group_shuffle(a[m], k) * b;
        }
    }
    UNROLL for (uint n = 0; n < N0; n++)
        UNROLL for (uint m = 0; m < M0; m++)
            write_at(out, LANE(sums[m], n), group, first_row + m, (block_n * N0 + n) * LANES + lane, epilogue);
}
