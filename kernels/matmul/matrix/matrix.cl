// Matrix product on the matrix units of Intel's and AMD's GPUs. Sub-groups share nothing but the caches.
//
// The weights are the instruction's A, and the pixels its B. So a lane reads a run of one pixel's channels, and
// ends with a run of that pixel's results. The reduction runs through the taps and their channels without gaps.
//
// 8-bit values are multiplied as stored, and the zero points are made up for as in int8/dots.cl. The sum of a
// pixel's values is its product with a row of ones.
//
// FRAGS_M, FRAGS_N    instructions' tiles that a sub-group sums, along the pixels and along the filters
// GROUPS_M, GROUPS_N  sub-groups of a work-group, along the same two
// ROUNDS              instructions that add to a tile in one step
// LOAD_WIDTH          channels in the widest aligned load of the left matrix
// LOAD_TYPE           an unsigned type of that size
// SHIFTED             the 8-bit values are unsigned, and 128 is taken from them and from their zero points
// The instruction is in instruction.cl, the tensors are in common.cl, and CENTRED and WRITE_* are in epilogue.cl.

#define DEPTH (TAPS * IN_C)
#define LANE_DEPTH (ROUNDS * WORDS * 4 / VALUE_BYTES)
#define STEP_DEPTH (SHARES * LANE_DEPTH)
#define STEPS CEIL_DIV(DEPTH, STEP_DEPTH)
#define WHOLE_TAPS (IN_C % STEP_DEPTH == 0)
#define INNER_STEPS (WHOLE_TAPS ? IN_C / STEP_DEPTH : STEPS)
#define FRAGS CEIL_DIV(OUT_C, FILTERS)
#define FRAG_PARTS (STEP_DEPTH * FILTERS * VALUE_BYTES / (uint)sizeof(FILTER_PART))
#define BLOCKS_M CEIL_DIV(ROWS, GROUPS_M * FRAGS_M * PIXELS)
#define BLOCKS_N CEIL_DIV(FRAGS, GROUPS_N * FRAGS_N)
#define SUMS_OF_PIXELS (QUANTISED && !CENTRED)
#if SHIFTED
#define SIGNED(type, part, bytes) ((bytes) ^ (type)((part)0x80808080))
#else
#define SIGNED(type, part, bytes) (bytes)
#endif

// What a lane holds of one pixel in a step.
typedef union {
#if LOAD_WIDTH * VALUE_BYTES < 4  // Intel's compiler keeps a union in memory if it has parts of words
    uint words[ROUNDS * WORDS];
#else
    LOAD_TYPE loads[LANE_DEPTH / LOAD_WIDTH];
#endif
    Pixels rounds[ROUNDS];
} Share;

// A load in the padding reads the first pixel and drops it. With no branch, the compiler can start loads early.
INLINE void read_share(Share *share, __global const IN_TYPE *lhs, Origin origin, uint outer, uint first, LOAD_TYPE padding)
{
    UNROLL for (uint i = 0; i < LANE_DEPTH; i += LOAD_WIDTH) {
        const uint tap = WHOLE_TAPS ? outer : (first + i) / IN_C, channel = WHOLE_TAPS ? first + i : (first + i) % IN_C;
        const bool inside = tap_inside(origin, tap) & (DEPTH % STEP_DEPTH == 0 || tap < TAPS);
        const uint pixel = inside ? origin.offset + tap_offset(tap) : 0;
        const LOAD_TYPE loaded = *(__global const LOAD_TYPE *)(lhs + pixel + channel * IN_STRIDE_C);
#if LOAD_WIDTH * VALUE_BYTES < 4
        const uint byte = i * VALUE_BYTES, bits = (uint)(inside ? loaded : padding) << byte % 4 * 8;
        share->words[byte / 4] = byte % 4 ? share->words[byte / 4] | bits : bits;
#else
        share->loads[i / LOAD_WIDTH] = inside ? loaded : padding;
#endif
    }
}

INLINE Filters read_filters(__global const FILTER_PART *frag, uint round, uint lane)
{
#if INTEL
    return BLOCK_READ(frag + round * (FILTERS * LANES));
#else
    return ((__global const Filters *)frag)[lane % (SHARES * FILTERS) * ROUNDS + round];
#endif
}

KERNEL void gemm_matrix(__global OUT_TYPE *restrict out, __global const IN_TYPE *restrict lhs,
                        __global const FILTER_PART *restrict rhs, EPILOGUE)
{
    const uint lane = LANE_INDEX, group = GROUP_INDEX / (BLOCKS_M * BLOCKS_N);
    const uint block_m = GROUP_INDEX / BLOCKS_N % BLOCKS_M * GROUPS_M + SUB_GROUP_INDEX / GROUPS_N % GROUPS_M;
    const uint first_frag = (GROUP_INDEX % BLOCKS_N * GROUPS_N + SUB_GROUP_INDEX % GROUPS_N) * FRAGS_N;
    const uint first_row = block_m * (FRAGS_M * PIXELS) + lane % PIXELS, run = lane % LANES / PIXELS;
#if QUANTISED
    const LOAD_TYPE padding = (LOAD_TYPE)((uint)(INPUT_ZERO & 255) * 0x01010101);
#else
    const LOAD_TYPE padding = 0;
#endif

    // Tiles past the last repeat it, as rows do.
    uint frags[FRAGS_N];
    UNROLL for (uint n = 0; n < FRAGS_N; n++)
        frags[n] = group * FRAGS + (FRAGS % (GROUPS_N * FRAGS_N) ? MIN(first_frag + n, FRAGS - 1) : first_frag + n);
    Origin origins[FRAGS_M];
    Sums sums[FRAGS_M][FRAGS_N], pixel_sums[FRAGS_M];
    UNROLL for (uint m = 0; m < FRAGS_M; m++) {
        origins[m] = row_origin(first_row + m * PIXELS, group);
        pixel_sums[m] = 0;
        UNROLL for (uint n = 0; n < FRAGS_N; n++)
            sums[m][n] = 0;
    }

    // Where a tap has whole steps, the outer loop takes the taps, so that a tap's addresses are worked out once.
    ROLLED for (uint outer = 0; outer < STEPS / INNER_STEPS; outer++)
        ROLLED for (uint inner = 0; inner < INNER_STEPS; inner++) {
            const uint step = outer * INNER_STEPS + inner;
            Share shares[FRAGS_M];
            UNROLL for (uint m = 0; m < FRAGS_M; m++)
                read_share(shares + m, lhs, origins[m], outer, inner * STEP_DEPTH + run % SHARES * LANE_DEPTH, padding);
            UNROLL for (uint round = 0; round < ROUNDS; round++) {
                UNROLL for (uint n = 0; n < FRAGS_N; n++) {
                    const Filters a = SIGNED(Filters, FILTER_PART, read_filters(rhs + (frags[n] * STEPS + step) * FRAG_PARTS, round, lane));
                    UNROLL for (uint m = 0; m < FRAGS_M; m++)
                        sums[m][n] = MULTIPLY(a, SIGNED(Pixels, uint, shares[m].rounds[round]), sums[m][n]);
                }
#if SUMS_OF_PIXELS
                UNROLL for (uint m = 0; m < FRAGS_M; m++)
                    pixel_sums[m] = MULTIPLY((Filters)((FILTER_PART)0x01010101), SIGNED(Pixels, uint, shares[m].rounds[round]), pixel_sums[m]);
#endif
            }
        }

    UNROLL for (uint n = 0; n < FRAGS_N; n++)
        UNROLL for (uint m = 0; m < FRAGS_M; m++) {
#if QUANTISED
            __global const VEC(uint, SUMS) *terms = (__global const void *)(rhs + OUT_G * FRAGS * STEPS * FRAG_PARTS);
            VEC(uint, SUMS) total = PASTE(as_uint, SUMS)(sums[m][n]) + terms[frags[n] * (FILTERS / SUMS) + run];
#if SUMS_OF_PIXELS
            total -= (uint)(WEIGHT_ZERO - 128 * SHIFTED) * pixel_sums[m].x;
#endif
            sums[m][n] = PASTE(as_int, SUMS)(total);
#endif
            const union { Sums all; Run runs[SUMS / WRITE_WIDTH]; } results = {sums[m][n]};
            UNROLL for (uint i = 0; i < SUMS / WRITE_WIDTH; i++)
                write_at(out, results.runs[i], group, first_row + m * PIXELS,
                         (first_frag + n) * FILTERS + run * SUMS + i * WRITE_WIDTH, epilogue);
        }
}
