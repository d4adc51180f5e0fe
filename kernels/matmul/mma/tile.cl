// A tile of results on NVIDIA's matrix units, and the steps in which its sums are made.
//
// A warp sums fragments of 16 x 8 results (ptx.cl). The reduction goes in steps, whose operands are copied to local
// memory ahead of their use: the left matrix in chunks of 16-byte pieces (gather.cl), and the right matrix as it was
// packed (pack.cl). In a round, a warp multiplies two pieces.
//
// FRAGS_M, FRAGS_N  a warp's fragments down and across
// WARPS_M, WARPS_N  warps down and across the tile
// WARPS_K           warps that share each step of the same fragments; they add up in local memory
// BLOCK_M, BLOCK_N  rows and columns of the tile
// BLOCKS_M          tiles down the product of one group
// CHUNKS            chunks of one tile, or of its part of the reduction
// CHUNK_STEPS       steps that a chunk lasts for
// STEP_PIECES       the depth of a step
// AHEAD             in gemm_mma, steps whose copies are in flight
// LHS_BUFFERS, RHS_BUFFERS  chunks of the left matrix and steps of the right that local memory holds
// LHS_BYTES, RHS_BYTES, LOCAL_BYTES  the size of such a chunk, of such a step, and of all local memory
// RUN_COLUMNS       neighbouring columns that a lane holds
// STAGED            results pass through local memory, and are written in the order of the output
// STAGE_PITCH       elements from one line of those results to the next
// CORRECTED         float32 at full precision; see `leading`
// WARPGROUPS        the products are those of wgmma.cl
// Types and tensors are in common.cl, DOT is in dot.cl, NARROW is in gather.cl, SPLIT, JOIN and RUNS are in parts.cl,
// and FINISH, CENTRED, FUSED and WRITE_WIDTH are in epilogue.cl.
//
// 8-bit values are multiplied as stored. With zero points zx and zw, sum (x - zx)(w - zw) = sum xw - zw sum x -
// zx sum (w - zw). The last term is packed after the weights. Packing fills gaps with zw, so they add nothing.

#define BLOCKS_N CEIL_DIV(OUT_C, BLOCK_N)
#define STEPS (CHUNKS * CHUNK_STEPS)
#define ROUNDS (STEP_PIECES / 2 / WARPS_K)

// A lane holds SUM(j, i) for 2 * FRAGS_M rows j and 2 * FRAGS_N columns i. OWN_M and OWN_N place them in the tile.
#define OWN_N(i) (warp_n * FRAGS_N * 8 + ((i) / RUN_COLUMNS * 4 + lane % 4) * RUN_COLUMNS + (i) % RUN_COLUMNS)
#define OWN_M(j) (warp_m * FRAGS_M * 16 + (j) * 8 + lane / 4)
#define SUM(j, i) sums[(j) / 2][(i) / 2][(j) % 2 * 2 + (i) % 2]

// Which of a work-item's runs (epilogue.cl) it stores as its r-th, and whether there is one.
#if WARPGROUPS
#define RUN_NUMBER(r) ((r) * SPLIT + part)
#define STORES_RUN(r) ((r) < RUNS / SPLIT || (r) == RUNS / SPLIT && part < RUNS % SPLIT)
#else
#define RUN_NUMBER(r) (r)
#define STORES_RUN(r) EXISTS((r) * ITEMS + item, TILE_RUNS)
#endif

// Whether a work-item has so few runs that it keeps what their formula reads in registers. See read_ahead.cl.
#if NVIDIA && FUSED && RUNS * WRITE_WIDTH <= 32 && ITEMS < 512 && !NARROW && !CORRECTED && !(WARPGROUPS && JOIN)
#define READS_AHEAD 1
INLINE void read_tile_ahead(uint group, uint block_m, uint block_n, uint part, uint item, uint warp_m, uint warp_n, EPILOGUE);
#endif

#if CORRECTED
// A float is its 11 leading bits, which the tf32 product sees, plus a rest. A second product, in bfloat16, adds
// what the rests contribute. Matrix units round sums towards zero, so they keep each for only a few rounds.
// Rounding the leading part costs an instruction and halves the error, which a transform would magnify.
INLINE float leading(uint bits) { return as_float(bits + (FINISH ? 0 : 0x1000) & 0xffffe000); }
INLINE uint operand(uint bits) { return FINISH ? bits : as_uint(leading(bits)); }
INLINE uint left_rest(uint bits) { return bfloat_word(as_float(bits) - leading(bits), as_float(bits)); }
INLINE uint4 left_operands(uint4 a) { return (uint4)(operand(a.x), operand(a.y), operand(a.z), operand(a.w)); }
INLINE uint4 left_rests(uint4 a) { return (uint4)(left_rest(a.x), left_rest(a.y), left_rest(a.z), left_rest(a.w)); }
#endif

// Whether the 8-bit values of a row are added up lane by lane. Narrow tiles leave the matrix units time for that.
#define ROWS_BY_LANE (DOT && (FRAGS_N > 2 || WARPGROUPS))
#if CENTRED
#define add_rows(row_sums, a)
#elif QUANTISED
INLINE void add_rows(int *row_sums, uint4 a)
{
#if ROWS_BY_LANE
    row_sums[0] = dot_bytes(a.x, 0x01010101, dot_bytes(a.z, 0x01010101, row_sums[0]));
    row_sums[2] = dot_bytes(a.y, 0x01010101, dot_bytes(a.w, 0x01010101, row_sums[2]));
#else
    PASTE(mma_, IN_TYPE)(row_sums, a, (uint2)(0x01010101));
#endif
}
#endif
