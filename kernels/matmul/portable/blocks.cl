// Matrix product in registers alone, for GPUs such as Mali and Adreno that gain little from local memory,
// and for CPUs.
//
// Work-items share nothing. A reshaped matrix is stored block by block, and a block is a few lines of values.
// The plain right matrix is the case of interleaved blocks that span its whole width.
//
// M0, N0, K0        rows and columns that a work-item sums, and the depth of a step: the sizes of the blocks
// ITEMS_M, ITEMS_N  work-items of a work-group down and across
// RESHAPE_LHS       `reshape_lhs` first copies the left matrix into blocks
// RESHAPED_TYPE     the type of those blocks' values
// V0, H0            left and right blocks that are stored side by side for each step
// INTERLEAVE_LHS, INTERLEAVE_RHS  those blocks alternate line by line; otherwise each is stored whole
// TRANSPOSE_LHS     a left block's lines run along m; otherwise along k
// TRANSPOSE_RHS     a right block's lines run along k; otherwise along n
// IMAGE             the right matrix is read through the texture unit
// LHS_IMAGE         so is the left one, which to_image.cl wrote. IN_STRIDE_H is then a power of two, so that
//                   an element's offset splits cheaply into the image's column and row
// ZERO_ROW          zeros follow the right matrix, and a row in the padding reads those
// LOAD_WIDTH, LINE_WIDTH, RHS_WIDTH  vector widths for the input, the reshaped left matrix and the right matrix
// N_WIDTH           columns in a vector of sums
// Types, tensors and FLOAT_TERMS are in common.cl, and WRITE_WIDTH and WRITE_CHANNELS are in epilogue.cl.

#define BLOCKS_M CEIL_DIV(ROWS, M0)
#define BLOCKS_N CEIL_DIV(OUT_C, N0)
#define TAP_STEPS CEIL_DIV(IN_C, K0)
#define STEPS (TAPS * TAP_STEPS)

// Within a stored row: where a line of a block starts. A block has `lines` lines of `length` values.
#define LINE_AT(block, step, line, lines, length, abreast, interleave)                           \
    (((step) * (abreast) * (lines)                                                               \
      + ((interleave) ? (line) * (abreast) + (block) % (abreast) : (block) % (abreast) * (lines) + (line))) * (length))

#define RHS_LINES (TRANSPOSE_RHS ? N0 : K0)
#define RHS_LENGTH (TRANSPOSE_RHS ? K0 : N0)
#define RHS_LINE(line) LINE_AT(block_n, step, line, RHS_LINES, RHS_LENGTH, H0, INTERLEAVE_RHS)
#define RHS_ROW (group * CEIL_DIV(BLOCKS_N, H0) + block_n / H0)

#if IMAGE
__constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
#define RHS_ARGUMENT __read_only image2d_t rhs
#define READ_RHS(at) CONVERT(ACC, 4)(read_imagef(rhs, nearest, (int2)((at) / 4, RHS_ROW)))
#else
#define RHS_ARGUMENT __global const RHS_TYPE *restrict rhs
#define READ_RHS(at) READ(RHS_TYPE, RHS_WIDTH, rhs + RHS_ROW * (STEPS * H0 * N0 * K0) + (at))
#endif

// A block of the left matrix straight from the input, as block[m][k].
#if LHS_IMAGE
__constant sampler_t zero_outside = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;

INLINE void gather(ACC block[M0][K0], __read_only image2d_t lhs, const Origin *origins, uint tap, uint channel, EPILOGUE)
{
    UNROLL for (uint m = 0; m < M0; m++)
        UNROLL for (uint k = 0; k < K0; k += 4) {
            const bool inside = tap_inside(origins[m], tap) & (IN_C % K0 == 0 || channel + k < IN_C);
            const uint at = origins[m].offset + tap_offset(tap) + channel + k;
            const int2 texel = (int2)(inside ? (int)(at % IN_STRIDE_H / 4) : -1, at / IN_STRIDE_H);
            VEC(ACC, 4) values = CONVERT(ACC, 4)(read_imagef(lhs, zero_outside, texel));
            UNROLL for (uint lane = 0; lane < 4; lane++)
                block[m][k + lane] = LANE(values, lane);
        }
}
#else
INLINE void gather(ACC block[M0][K0], __global const IN_TYPE *lhs, const Origin *origins, uint tap, uint channel, EPILOGUE)
{
    UNROLL for (uint m = 0; m < M0; m += (IN_PLANAR ? LOAD_WIDTH : 1)) {
        const bool inside = tap_inside(origins[m], tap);
        UNROLL for (uint k = 0; k < K0; k += (IN_PLANAR ? 1 : LOAD_WIDTH)) {
            VEC(ACC, LOAD_WIDTH) values = 0;
            if (inside & (IN_C % K0 == 0 || channel + k < IN_C))
                values = READ_INPUT(LOAD_WIDTH, lhs + (origins[m].offset + tap_offset(tap)) + (channel + k) * IN_STRIDE_C);
            UNROLL for (uint lane = 0; lane < LOAD_WIDTH; lane++)
                block[m + lane * IN_PLANAR][k + lane * !IN_PLANAR] = LANE(values, lane);
        }
    }
}
#endif

INLINE void find_origins(Origin *origins, uint block_m, uint group)
{
    UNROLL for (uint m = 0; m < M0; m++)
        origins[m] = row_origin(MIN(block_m * M0 + m, ROWS - (IN_PLANAR ? LOAD_WIDTH : 1)), group);
}

#if RESHAPE_LHS
#define LHS_LINES (TRANSPOSE_LHS ? K0 : M0)
#define LHS_LENGTH (TRANSPOSE_LHS ? M0 : K0)
#define LHS_LINE(line)                                                          \
    ((group * CEIL_DIV(BLOCKS_M, V0) + block_m / V0) * (STEPS * V0 * M0 * K0) \
     + LINE_AT(block_m, step, line, LHS_LINES, LHS_LENGTH, V0, INTERLEAVE_LHS))
#define LHS_VALUE(block, line, i) block[TRANSPOSE_LHS ? (i) : (line)][TRANSPOSE_LHS ? (line) : (i)]

// One work-item moves one block. Quantised values lose their zero point, so padding is zero in every type.
KERNEL void reshape_lhs(__global RESHAPED_TYPE *restrict reshaped, __global const IN_TYPE *restrict lhs, EPILOGUE)
{
    const uint index = GLOBAL_INDEX % (BLOCKS_M * STEPS), group = GLOBAL_INDEX / (BLOCKS_M * STEPS);
    const uint block_m = IN_PLANAR ? index % BLOCKS_M : index / STEPS, step = IN_PLANAR ? index / BLOCKS_M : index % STEPS;
    if (group >= OUT_G)
        return;
    Origin origins[M0];
    ACC block[M0][K0];
    find_origins(origins, block_m, group);
    gather(block, lhs, origins, step / TAP_STEPS, step % TAP_STEPS * K0, epilogue);
    UNROLL for (uint line = 0; line < LHS_LINES; line++)
        UNROLL for (uint i = 0; i < LHS_LENGTH; i += LINE_WIDTH) {
            VEC(ACC, LINE_WIDTH) values;
            UNROLL for (uint lane = 0; lane < LINE_WIDTH; lane++)
                LANE(values, lane) = LHS_VALUE(block, line, i + lane);
            WRITE(RESHAPED_TYPE, LINE_WIDTH, reshaped + LHS_LINE(line) + i, WIDEN(LINE_WIDTH, values));
        }
}
#define LHS_TYPE RESHAPED_TYPE
#else
#define LHS_TYPE IN_TYPE
#endif

typedef VEC(ACC, N_WIDTH) Sums;
#define ELEMENT(vectors, n) LANE(vectors[(n) / N_WIDTH], (n) % N_WIDTH)

KERNEL void gemm_blocks(__global OUT_TYPE *restrict out,
#if LHS_IMAGE
                        __read_only image2d_t lhs,
#else
                        __global const LHS_TYPE *restrict lhs,
#endif
                        RHS_ARGUMENT, EPILOGUE)
{
    const uint across = CEIL_DIV(BLOCKS_N, ITEMS_N), down = CEIL_DIV(BLOCKS_M, ITEMS_M);
    const uint item = LOCAL_INDEX, group = GROUP_INDEX / (across * down);
    const uint block_n = GROUP_INDEX % across * ITEMS_N + (WRITE_CHANNELS ? item % ITEMS_N : item / ITEMS_M);
    const uint block_m = GROUP_INDEX / across % down * ITEMS_M + (WRITE_CHANNELS ? item / ITEMS_N : item % ITEMS_M);
    if (block_m >= BLOCKS_M || block_n >= BLOCKS_N)
        return;
#if !RESHAPE_LHS
    Origin origins[M0];
    find_origins(origins, block_m, group);
#endif
    Sums sums[M0][N0 / N_WIDTH];
    UNROLL for (uint m = 0; m < M0; m++)
        UNROLL for (uint j = 0; j < N0 / N_WIDTH; j++)
            sums[m][j] = 0;
#if FLOAT_TERMS
#define EACH_VECTOR UNROLL for (uint m = 0; m < M0; m++) UNROLL for (uint j = 0; j < N0 / N_WIDTH; j++)
    Sums earlier[M0][N0 / N_WIDTH];
    EACH_VECTOR
        earlier[m][j] = 0;
#endif

    ROLLED for (uint tap = 0; tap < TAPS; tap++) {
#if ZERO_ROW
        __global const IN_TYPE *rows[M0];
        UNROLL for (uint m = 0; m < M0; m++)
            rows[m] = tap_inside(origins[m], tap) ? lhs + (origins[m].offset + tap_offset(tap))
                                                  : rhs + OUT_G * CEIL_DIV(BLOCKS_N, H0) * (STEPS * H0 * N0 * K0);
#endif
        ROLLED for (uint within = 0; within < TAP_STEPS; within++) {
            const uint step = tap * TAP_STEPS + within;
            ACC a[M0][K0];
#if RESHAPE_LHS
            UNROLL for (uint line = 0; line < LHS_LINES; line++)
                UNROLL for (uint i = 0; i < LHS_LENGTH; i += LINE_WIDTH) {
                    VEC(ACC, LINE_WIDTH) values = READ(RESHAPED_TYPE, LINE_WIDTH, lhs + LHS_LINE(line) + i);
                    UNROLL for (uint lane = 0; lane < LINE_WIDTH; lane++)
                        LHS_VALUE(a, line, i + lane) = LANE(values, lane);
                }
#elif ZERO_ROW
            UNROLL for (uint m = 0; m < M0; m++)
                UNROLL for (uint k = 0; k < K0; k++)
                    a[m][k] = IN_C % K0 == 0 || within * K0 + k < IN_C ? READ(IN_TYPE, 1, rows[m] + (size_t)within * K0 + k) : 0;
#else
            gather(a, lhs, origins, tap, within * K0, epilogue);
#endif
            Sums b[K0][N0 / N_WIDTH];
            UNROLL for (uint line = 0; line < RHS_LINES; line++)
                UNROLL for (uint i = 0; i < RHS_LENGTH; i += RHS_WIDTH) {
                    VEC(ACC, RHS_WIDTH) values = READ_RHS(RHS_LINE(line) + i);
#if !TRANSPOSE_RHS && RHS_WIDTH == N_WIDTH
                    b[line][i / N_WIDTH] = values;
#else
                    UNROLL for (uint lane = 0; lane < RHS_WIDTH; lane++)
                        ELEMENT(b[TRANSPOSE_RHS ? i + lane : line], TRANSPOSE_RHS ? line : i + lane) = LANE(values, lane);
#endif
                }
            UNROLL for (uint k = 0; k < K0; k++)
                UNROLL for (uint m = 0; m < M0; m++)
                    UNROLL for (uint j = 0; j < N0 / N_WIDTH; j++)
#if FLOAT_TERMS
                        ADD_TERM(N_WIDTH, sums[m][j], a[m][k], b[k][j]);
#else
                        sums[m][j] += a[m][k] * b[k][j];
#endif
#if FLOAT_TERMS && STEPS * K0 > EXACT_TERMS
            if ((step + 1) % (EXACT_TERMS / K0) == 0)
                EACH_VECTOR {
                    earlier[m][j] += WHOLE(N_WIDTH, sums[m][j]);
                    sums[m][j] = 0;
                }
#endif
        }
    }
#if FLOAT_TERMS
    EACH_VECTOR
        sums[m][j] = earlier[m][j] + WHOLE(N_WIDTH, sums[m][j]);
#endif

    UNROLL for (uint m = 0; m < M0; m += (WRITE_CHANNELS ? 1 : WRITE_WIDTH))
        UNROLL for (uint n = 0; n < N0; n += (WRITE_CHANNELS ? WRITE_WIDTH : 1)) {
            Run run;
            UNROLL for (uint lane = 0; lane < WRITE_WIDTH; lane++)
                LANE(run, lane) = ELEMENT(sums[m + lane * !WRITE_CHANNELS], n + lane * WRITE_CHANNELS);
            write_at(out, run, group, block_m * M0 + m, block_n * N0 + n, epilogue);
        }
}
