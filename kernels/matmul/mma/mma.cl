// Matrix product on NVIDIA's matrix units, from compute capability 8.0 on. A work-group computes one tile.
//
// The sizes of a tile and its steps are in tile.cl. Types and tensors are in common.cl, JOIN is in parts.cl,
// NARROW is in gather.cl, and FUSED is in epilogue.cl.

#define RHS_AT(step) (LHS_BUFFERS * LHS_BYTES + (step) % RHS_BUFFERS * RHS_BYTES)
#define FLUSH 8
#define PAIRED (FRAGS_N % 2 == 0)

INLINE void fetch(__local uchar *memory, __global const IN_TYPE *lhs, __global const uchar *panel, const Source *source,
                  uint part, uint step, uint item, EPILOGUE)
{
    if (step % CHUNK_STEPS == 0)
        load_chunk(memory, step / CHUNK_STEPS % LHS_BUFFERS * LHS_BYTES, lhs, source, part * CHUNKS + step / CHUNK_STEPS,
                   item, epilogue);
#if FUSED
    if (step < AHEAD)
        return;  // start_copies.cl has fetched these weights
#endif
    panel += step * RHS_BYTES + item * 16;
    UNROLL for (uint i = 0; i < RHS_BYTES / 16; i += ITEMS)
        if (EXISTS(i + item, RHS_BYTES / 16))
            copy_uncached(memory, RHS_AT(step) + (i + item) * 16, panel + i * 16, true);
}

#if CORRECTED
INLINE uint right_rest(uint bits) { return bfloat_word(leading(bits), as_float(bits) - leading(bits)); }

INLINE void multiply(float *sums, uint4 a, uint2 b)
{
    mma_bfloat(sums, left_rests(a), (uint2)(right_rest(b.x), right_rest(b.y)));
    mma_float(sums, left_operands(a), (uint2)(operand(b.x), operand(b.y)));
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
    #include "steps/prefetch_residual.cl"
    #include "steps/start_sums.cl"
    #include "steps/reduce.cl"
#if QUANTISED && !CENTRED
    #include "steps/subtract_zero_point.cl"
#endif
#if NARROW
    #include "steps/shift_and_add.cl"
#endif
    #include "steps/collect_runs.cl"
#if JOIN
    #include "steps/join_parts.cl"
#endif
    #include "steps/write_runs.cl"
}
