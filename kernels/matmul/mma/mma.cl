// Matrix product on NVIDIA's matrix units.
//
// A warp sums fragments of 16 x 8 results (ptx.cl), and a work-group computes one tile. The reduction goes in
// steps, whose operands are copied to local memory ahead of their use: the left matrix in chunks of 16-byte
// pieces (gather.cl), and the right matrix as it was packed (pack.cl).
//
// FRAGS_M, FRAGS_N  a warp's fragments down and across
// WARPS_M, WARPS_N  warps down and across the tile
// WARPS_K           warps that share each step of the same fragments; they add up in local memory
// BLOCK_M, BLOCK_N  rows and columns of the tile
// BLOCKS_M          tiles down the product of one group
// CHUNKS            chunks that a work-group goes through
// CHUNK_STEPS       steps that a chunk lasts for
// STEP_PIECES       the depth of a step
// AHEAD             steps whose copies are in flight
// LHS_BUFFERS, RHS_BUFFERS  chunks of the left matrix and steps of the right that local memory holds
// LHS_BYTES, LOCAL_BYTES    the size of a chunk, and of all local memory
// RUN_FRAGS         fragments whose columns are interleaved so that each lane holds neighbouring channels
// STAGED            results pass through local memory, and are written in the order of the output
// STAGE_PITCH       elements from one line of those results to the next
// CORRECTED         float32 at full precision; see `multiply`
// Types and tensors are in common.cl, FINISH is in epilogue.cl, and SPLIT and JOIN are in parts.cl.
//
// 8-bit values are multiplied as stored. With zero points zx and zw, sum (x - zx)(w - zw) = sum xw - zw sum x -
// zx sum (w - zw). The last term is packed after the weights. Packing fills gaps with zw, so they add nothing.

#define BLOCKS_N CEIL_DIV(OUT_C, BLOCK_N)
#define STEPS (CHUNKS * CHUNK_STEPS)
#define ROUNDS (STEP_PIECES / 2 / WARPS_K)
#define RHS_BYTES (STEP_PIECES * 16 * BLOCK_N)
#define RHS_AT(step) (LHS_BUFFERS * LHS_BYTES + (step) % RHS_BUFFERS * RHS_BYTES)
#define FLUSH 8
#define PAIRED (FRAGS_N % 2 == 0)

// A lane holds SUM(j, i) for 2 * FRAGS_M rows j and 2 * FRAGS_N columns i. OWN_M and OWN_N place them in the tile.
#define OWN_N(i) (warp_n * FRAGS_N * 8 + ((i) / (2 * RUN_FRAGS) * 4 + lane % 4) * (2 * RUN_FRAGS) + (i) % (2 * RUN_FRAGS))
#define OWN_M(j) (warp_m * FRAGS_M * 16 + (j) * 8 + lane / 4)
#define SUM(j, i) sums[(j) / 2][(i) / 2][(j) % 2 * 2 + (i) % 2]

INLINE void fetch(__local uchar *memory, __global const IN_TYPE *lhs, __global const uchar *panel, const Source *source,
                  uint part, uint step, uint item, EPILOGUE)
{
    if (step % CHUNK_STEPS == 0)
        load_chunk(memory, step / CHUNK_STEPS % LHS_BUFFERS * LHS_BYTES, lhs, source, part * CHUNKS + step / CHUNK_STEPS,
                   item, epilogue);
    panel += step * RHS_BYTES + item * 16;
    UNROLL for (uint i = 0; i < RHS_BYTES / 16; i += ITEMS)
        if (EXISTS(i + item, RHS_BYTES / 16))
            copy_uncached(memory, RHS_AT(step) + (i + item) * 16, panel + i * 16, true);
}

#if CORRECTED
// A float is its 11 leading bits, which the tf32 product sees, plus a rest. A second product, in bfloat16, adds
// what the rests contribute. Matrix units round sums towards zero, so they keep each for only FLUSH rounds.
// Rounding the leading part costs an instruction and halves the error, which a transform would magnify.
INLINE float leading(uint bits) { return as_float(bits + (FINISH ? 0 : 0x1000) & 0xffffe000); }
INLINE uint operand(uint bits) { return FINISH ? bits : as_uint(leading(bits)); }
INLINE uint left_rest(uint bits) { return bfloat_word(as_float(bits) - leading(bits), as_float(bits)); }
INLINE uint right_rest(uint bits) { return bfloat_word(leading(bits), as_float(bits) - leading(bits)); }

INLINE void multiply(float *sums, uint4 a, uint2 b)
{
    mma_bfloat(sums, (uint4)(left_rest(a.x), left_rest(a.y), left_rest(a.z), left_rest(a.w)),
               (uint2)(right_rest(b.x), right_rest(b.y)));
    mma_float(sums, (uint4)(operand(a.x), operand(a.y), operand(a.z), operand(a.w)), (uint2)(operand(b.x), operand(b.y)));
}
#else
#define multiply PASTE(mma_, IN_TYPE)
#endif

// The files in steps/ are parts of this one function, and share its variables.
KERNEL void gemm_mma(__global OUT_TYPE *restrict out,
#if JOIN
                     __global Run *partial, __global int *arrived,
#endif
                     __global const IN_TYPE *restrict lhs, __global const uchar *restrict rhs, EPILOGUE)
{
    __local uint4 pieces[LOCAL_BYTES / 16] __attribute__((aligned(128)));
    __local uchar *memory = (__local uchar *)pieces;
    #include "steps/locate.cl"
    #include "steps/start_copies.cl"
    #include "steps/start_sums.cl"
    #include "steps/reduce.cl"
#if QUANTISED
    #include "steps/subtract_zero_point.cl"
#endif
    #include "steps/collect_runs.cl"
#if JOIN
    #include "steps/join_parts.cl"
#endif
    #include "steps/write_runs.cl"
}
