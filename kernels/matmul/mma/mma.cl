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
// Types and tensors are in common.cl, FINISH is in epilogue.cl, SPLIT and JOIN in parts.cl, and DOT in dot.cl.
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

KERNEL void gemm_mma(__global OUT_TYPE *restrict out,
#if JOIN
                     __global Run *partial, __global int *arrived,
#endif
                     __global const IN_TYPE *restrict lhs, __global const uchar *restrict rhs, EPILOGUE)
{
    __local uint4 pieces[LOCAL_BYTES / 16] __attribute__((aligned(128)));
    __local uchar *memory = (__local uchar *)pieces;
    const uint item = LOCAL_INDEX % ITEMS, lane = item % 32, warp = item / 32;
    const uint warp_n = warp % WARPS_N, warp_m = warp / WARPS_N % WARPS_M, warp_k = warp / (WARPS_N * WARPS_M);
    const uint tile = GROUP_INDEX / SPLIT, part = GROUP_INDEX % SPLIT;
    const uint block_n = tile % BLOCKS_N, block_m = tile / BLOCKS_N % BLOCKS_M;
    const uint group = OUT_G > 1 ? tile / (BLOCKS_N * BLOCKS_M) : 0;
    __global const uchar *panel = rhs + (size_t)((group * BLOCKS_N + block_n) * SPLIT + part) * (STEPS * RHS_BYTES);

    Source source;
    find_source(&source, block_m, group, item);
    UNROLL for (uint step = 0; step < AHEAD; step++) {
        fetch(memory, lhs, panel, &source, part, step, item, epilogue);
        CLOSE_COPIES;
    }

    uint rows[FRAGS_M];
    ACC sums[FRAGS_M][FRAGS_N][4];
    UNROLL for (uint m = 0; m < FRAGS_M; m++)
        rows[m] = row_at(block_m, (warp_m * FRAGS_M + m) * 16 + lane % 16);
    UNROLL for (uint i = 0; i < 2 * FRAGS_N; i++) {
        ACC first = 0;
#if QUANTISED
        __global const int *column_terms = (__global const int *)(rhs + (size_t)OUT_G * BLOCKS_N * SPLIT * STEPS * RHS_BYTES);
        if (part == 0 && warp_k == 0)
            first = column_terms[(group * BLOCKS_N + block_n) * BLOCK_N + OWN_N(i)];
#endif
        UNROLL for (uint j = 0; j < 2 * FRAGS_M; j++)
            SUM(j, i) = first;
    }
#if QUANTISED
    int row_sums[FRAGS_M][4] = {{0}};
#endif

    const uint own_piece = 2 * warp_k + lane / 16;
    const uint own_column = (warp_k * WARPS_N + warp_n) * FRAGS_N * 256 + lane * (PAIRED ? 16 : 8);
    ROLLED for (uint step = 0; step < STEPS; step++) {
        AWAIT_COPIES(AHEAD - 1);
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint left = step / CHUNK_STEPS % LHS_BUFFERS * LHS_BYTES + tap_at(step % CHUNK_STEPS * STEP_TAPS);
#if CORRECTED
        float terms[FRAGS_M][FRAGS_N][4] = {{{0}}};
#else
#define terms sums
#endif
        __local const uchar *right = memory + RHS_AT(step) + own_column;
        UNROLL for (uint round = 0; round < ROUNDS; round++) {
            const uint first = 2 * WARPS_K * round;
            const uint piece = HALO && CHUNK_PIECES % (2 * WARPS_K) == 0 ? own_piece * 16 + piece_at(first) : piece_at(first + own_piece);
            uint4 a[FRAGS_M];
            uint2 b[FRAGS_N];
            UNROLL for (uint m = 0; m < FRAGS_M; m++)
                a[m] = load_fragment(memory, rows[m] + left + piece);
            UNROLL for (uint n = 0; n < FRAGS_N; n += 1 + PAIRED) {
#if PAIRED
                const uint4 both = *(__local const uint4 *)(right + first * 16 * BLOCK_N + n * 256);
                b[n] = both.lo;
                b[n + 1] = both.hi;
#else
                b[n] = *(__local const uint2 *)(right + first * 16 * BLOCK_N + n * 256);
#endif
            }
            UNROLL for (uint m = 0; m < FRAGS_M; m++) {
                UNROLL for (uint n = 0; n < FRAGS_N; n++)
                    multiply(terms[m][n], a[m], b[n]);
#if CORRECTED
                if ((round + 1) % FLUSH == 0 || round + 1 == ROUNDS)
                    UNROLL for (uint i = 0; i < 4 * FRAGS_N; i++) {
                        sums[m][i / 4][i % 4] = add_now(sums[m][i / 4][i % 4], terms[m][i / 4][i % 4]);
                        terms[m][i / 4][i % 4] = 0;
                    }
#endif
#if DOT && FRAGS_N > 2
                row_sums[m][0] = dot_bytes(a[m].x, 0x01010101, dot_bytes(a[m].z, 0x01010101, row_sums[m][0]));
                row_sums[m][2] = dot_bytes(a[m].y, 0x01010101, dot_bytes(a[m].w, 0x01010101, row_sums[m][2]));
#elif QUANTISED
                multiply(row_sums[m], a[m], (uint2)(0x01010101));  // the matrix units have time to spare
#endif
            }
            // The copies start once the matrix units have work.
            if (round == 0) {
                if (step + AHEAD < STEPS)
                    fetch(memory, lhs, panel, &source, part, step + AHEAD, item, epilogue);
                CLOSE_COPIES;
            }
        }
    }
#if QUANTISED
    UNROLL for (uint j = 0; j < 2 * FRAGS_M; j++) {
        int total = row_sums[j / 2][j % 2 * 2];
#if DOT && FRAGS_N > 2
        total += from_lane(total, 1);
        total += from_lane(total, 2);
#endif
        UNROLL for (uint i = 0; i < 2 * FRAGS_N; i++)
            SUM(j, i) = (uint)SUM(j, i) - (uint)WEIGHT_ZERO * total;
    }
#endif

    Run runs[RUNS];
#if STAGED
#define STAGE_AT(slice, m, n) \
    ((__local ACC *)memory + (WRITE_CHANNELS ? ((slice) * BLOCK_M + (m)) * STAGE_PITCH + (n) : ((slice) * BLOCK_N + (n)) * STAGE_PITCH + (m)))
#define RUN_START(r) (((r) * ITEMS + item) * WRITE_WIDTH)
#define RUN_M(r) (WRITE_CHANNELS ? RUN_START(r) / BLOCK_N : RUN_START(r) % BLOCK_M)
#define RUN_N(r) (WRITE_CHANNELS ? RUN_START(r) % BLOCK_N : RUN_START(r) / BLOCK_M)
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (uint j = 0; j < 2 * FRAGS_M; j++)
        UNROLL for (uint i = 0; i < 2 * FRAGS_N; i += 2) {
#if WRITE_CHANNELS
            LOCAL_VEC(2, STAGE_AT(warp_k, OWN_M(j), OWN_N(i))) = (VEC(ACC, 2))(SUM(j, i), SUM(j, i + 1));
#else
            *STAGE_AT(warp_k, OWN_M(j), OWN_N(i)) = SUM(j, i);
            *STAGE_AT(warp_k, OWN_M(j), OWN_N(i + 1)) = SUM(j, i + 1);
#endif
        }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (uint r = 0; r < RUNS; r++) {
        runs[r] = 0;
        if (EXISTS(r * ITEMS + item, TILE_RUNS))
            UNROLL for (uint slice = 0; slice < WARPS_K; slice++)
                runs[r] += LOCAL_VEC(WRITE_WIDTH, STAGE_AT(slice, RUN_M(r), RUN_N(r)));
    }
#else
// A column's runs follow one another, since they share the values of the epilogue.
#define RUN_M(r) OWN_M((r) % (2 * FRAGS_M))
#define RUN_N(r) OWN_N((r) / (2 * FRAGS_M) * WRITE_WIDTH)
    UNROLL for (uint r = 0; r < RUNS; r++)
        UNROLL for (uint i = 0; i < WRITE_WIDTH; i++)
            LANE(runs[r], i) = SUM(r % (2 * FRAGS_M), r / (2 * FRAGS_M) * WRITE_WIDTH + i);
#endif

#if JOIN
    keep_part(partial, runs, tile, part, item);
    if (!arrive(arrived + tile, (__local int *)memory, item))
        return;
    UNROLL for (uint r = 0; r < RUNS; r++)
        runs[r] = add_parts(partial, tile, r, item);
#endif
#define EACH_RUN UNROLL for (uint r = 0; r < RUNS; r++) if (EXISTS(r * ITEMS + item, TILE_RUNS))
#define RUN_PLACE(r) group, pixel_of(block_m, RUN_M(r)), block_n * BLOCK_N + RUN_N(r)
#if QUICK_SCALING
    bool usual = true;
    EACH_RUN
        usual &= usual_scales(channel_at(group, block_n * BLOCK_N + RUN_N(r)), epilogue);
    if (usual) {
        EACH_RUN
            write_scaled(out, runs[r], RUN_PLACE(r), epilogue);
        return;
    }
#endif
    EACH_RUN
        write_at(out, runs[r], RUN_PLACE(r), epilogue);
}
