// 8-bit matrix product in registers, four multiplies to an instruction. Work-items share nothing.
//
// Values are multiplied as stored. With zero points zx and zw, sum (x - zx)(w - zw) = sum xw - zw sum x -
// zx sum (w - zw). The last term is packed after the weights. Packing fills gaps with zw, so they add nothing.
//
// M0, N0            rows and columns that a work-item sums
// ITEMS_M, ITEMS_N  work-items of a work-group down and across; those across find their weights side by side
// WORDS             words of four channels in a step
// LOAD_WIDTH        channels in the widest aligned load of the left matrix, at most a step's
// The tensors and MESA are in common.cl, DOT and SIGNED in dot.cl, and CENTRED and WRITE_* are in epilogue.cl.

#define BLOCKS_M CEIL_DIV(ROWS, M0)
#define ACROSS CEIL_DIV(OUT_C, N0 * ITEMS_N)
#define TAP_STEPS CEIL_DIV(IN_C, 4 * WORDS)
#define PANEL_WORDS (TAPS * TAP_STEPS * ITEMS_N * N0 * WORDS)
#define uint1 uint
#if MESA
#define WORD LANE
#else
#define WORD(vector, i) (((uint *)&(vector))[i])
#endif
typedef VEC(uint, WORDS) Words;

INLINE Words read_channels(__global const IN_TYPE *pixel, uint channel)
{
#if LOAD_WIDTH == 4 * WORDS
    return GLOBAL_VEC(uint, WORDS, pixel + channel);
#else
    Words words = 0;
    UNROLL for (uint i = 0; i < 4 * WORDS; i += (LOAD_WIDTH < 4 ? 1 : 4)) {
        __global const IN_TYPE *from = pixel + MIN(channel + i, IN_C - (LOAD_WIDTH < 4 ? 1 : 4)) * IN_STRIDE_C;
        WORD(words, i / 4) |= LOAD_WIDTH < 4 ? (uint)(uchar)*from << i % 4 * 8 : *(__global const uint *)from;
    }
    return words;
#endif
}

KERNEL void gemm_dots(__global OUT_TYPE *restrict out, __global const IN_TYPE *restrict lhs,
                      __global const uint *restrict rhs, EPILOGUE)
{
    const uint down = CEIL_DIV(BLOCKS_M, ITEMS_M), item = LOCAL_INDEX, group = GROUP_INDEX / (ACROSS * down);
    const uint item_n = WRITE_CHANNELS ? item % ITEMS_N : item / ITEMS_M;
    const uint block_m = GROUP_INDEX / ACROSS % down * ITEMS_M + (WRITE_CHANNELS ? item / ITEMS_N : item % ITEMS_M);
    const uint column = (GROUP_INDEX % ACROSS * ITEMS_N + item_n) * N0;
    if (block_m >= BLOCKS_M || column >= OUT_C)
        return;
    __global const uint *terms = rhs + OUT_G * ACROSS * PANEL_WORDS + (group * ACROSS * ITEMS_N * N0 + column);
    rhs += (group * ACROSS + GROUP_INDEX % ACROSS) * PANEL_WORDS + item_n * WORDS;
    const uint padding = (uint)(INPUT_ZERO & 255) * 0x01010101;

    Origin origins[M0];
    int sums[M0][N0], row_sums[M0];
    UNROLL for (uint m = 0; m < M0; m++) {
        origins[m] = row_origin(block_m * M0 + m, group);
        row_sums[m] = 0;
        UNROLL for (uint n = 0; n < N0; n++)
            sums[m][n] = terms[n];
    }
    ROLLED for (uint tap = 0; tap < TAPS; tap++)
        ROLLED for (uint step = 0; step < TAP_STEPS; step++) {
            Words a[M0];
            UNROLL for (uint m = 0; m < M0; m++) {
                a[m] = padding;
                if (tap_inside(origins[m], tap))
                    a[m] = read_channels(lhs + (origins[m].offset + tap_offset(tap)), step * 4 * WORDS);
#if !CENTRED || DOT == 5
                UNROLL for (uint k = 0; k < WORDS; k++)
                    row_sums[m] = dot_bytes(WORD(a[m], k), 0x01010101, row_sums[m]);
#endif
            }
            UNROLL for (uint n = 0; n < N0; n++) {
                Words b = GLOBAL_VEC(uint, WORDS, rhs + ((tap * TAP_STEPS + step) * N0 + n) * (ITEMS_N * WORDS));
#if DOT == 5
                b ^= 0x80808080;  // now of the other kind, which moves the weights and their zero point by 128
#endif
                UNROLL for (uint m = 0; m < M0; m++)
                    UNROLL for (uint k = 0; k < WORDS; k++)
                        sums[m][n] = dot_bytes(WORD(a[m], k), WORD(b, k), sums[m][n]);
            }
        }

#if DOT == 5
    UNROLL for (uint m = 0; m < M0; m++)
        UNROLL for (uint n = 0; n < N0; n++)
            sums[m][n] = (uint)sums[m][n] + (SIGNED ? -128u : 128u) * row_sums[m];
#endif
    UNROLL for (uint n = 0; n < N0; n += WRITE_WIDTH)
        UNROLL for (uint m = 0; m < M0; m++) {
            Run run;
            UNROLL for (uint lane = 0; lane < WRITE_WIDTH; lane++)
                LANE(run, lane) = (uint)sums[m][n + lane] - (uint)WEIGHT_ZERO * row_sums[m];
            write_at(out, run, group, block_m * M0 + m, column + n, epilogue);
        }
}
