// The matrices of a product, seen through a convolution window.
//
// Row m of the left matrix is an output pixel, and column k is a tap and a channel of the input under it.
// A stored matrix is the case of one tap, so the same code serves im2col, Winograd, FFT and implicit GEMM.
// There is one product for each group.
//
// The tensors, the window and MESA are in common.cl, and WRITE_WIDTH is in epilogue.cl.

#define ROWS (OUT_N * OUT_H * OUT_W)
#define TAPS (KERNEL_Y * KERNEL_X)

// Whether a row keeps a bit for each row and column of its window, set if that is inside the input. It then needs
// no `y` and `x` in the loop, which saves one of Mali's few registers.
#define INSIDE_BITS (MESA && PADDED && KERNEL_Y + KERNEL_X <= 32)

// Where a row's first tap lies, which may be in the padding.
typedef struct {
#if MESA
    uint unused, inside;
#endif
    int offset, y, x;
} Origin;

// Rows past the last repeat it, so that only writes need a guard.
INLINE Origin row_origin(uint row, uint group)
{
    row = MIN(row, ROWS - 1);
    Origin origin;
    origin.y = (int)(row / OUT_W % OUT_H) * STEP_Y - PAD_Y;
    origin.x = (int)(row % OUT_W) * STEP_X - PAD_X;
    // Mali's divisions are long, and none is needed if the rows are evenly spaced.
#if MESA && !PADDED && STEP_Y * IN_STRIDE_H == OUT_W * STEP_X * IN_STRIDE_W && (OUT_N == 1 || IN_STRIDE_N == OUT_H * STEP_Y * IN_STRIDE_H)
    origin.offset = row * (STEP_X * IN_STRIDE_W) + group * IN_STRIDE_G;
#else
    origin.offset = (int)(row / (OUT_W * OUT_H) * IN_STRIDE_N + group * IN_STRIDE_G)
                    + origin.y * IN_STRIDE_H + origin.x * IN_STRIDE_W;
#endif
#if IN_START
    origin.offset += IN_START;
#endif
#if INSIDE_BITS
    origin.inside = 0;
    UNROLL for (uint i = 0; i < KERNEL_Y; i++)
        origin.inside |= (uint)((uint)origin.y + i * DILATION_Y < IN_H) << i;
    UNROLL for (uint i = 0; i < KERNEL_X; i++)
        origin.inside |= (uint)((uint)origin.x + i * DILATION_X < IN_W) << (KERNEL_Y + i);
#endif
    return origin;
}

INLINE int tap_offset(uint tap)
{
    return tap / KERNEL_X * DILATION_Y * IN_STRIDE_H + tap % KERNEL_X * DILATION_X * IN_STRIDE_W;
}

INLINE bool tap_inside(Origin origin, uint tap)
{
#if INSIDE_BITS
    const uint bits = 1u << tap / KERNEL_X | 1u << (KERNEL_Y + tap % KERNEL_X);
    return (origin.inside & bits) == bits;
#elif PADDED
    return ((uint)origin.y + tap / KERNEL_X * DILATION_Y < IN_H) & ((uint)origin.x + tap % KERNEL_X * DILATION_X < IN_W);
#else
    return true;
#endif
}

INLINE uint result_at(uint group, uint row, uint column)
{
#if OUT_H == 1 || OUT_STRIDE_H == OUT_W * OUT_STRIDE_W
#if OUT_N == 1 || OUT_STRIDE_N == OUT_H * OUT_W * OUT_STRIDE_W
    const uint pixel = row * OUT_STRIDE_W;
#else
    const uint pixel = row / (OUT_H * OUT_W) * OUT_STRIDE_N + row % (OUT_H * OUT_W) * OUT_STRIDE_W;
#endif
#else
    const uint pixel = row / (OUT_H * OUT_W) * OUT_STRIDE_N + row / OUT_W % OUT_H * OUT_STRIDE_H
                       + row % OUT_W * OUT_STRIDE_W;
#endif
    return pixel + group * OUT_STRIDE_G + column * OUT_STRIDE_C;
}

// Columns past the last get the first one's channel.
INLINE uint channel_at(uint group, uint column) { return group * OUT_C + (column < OUT_C ? column : 0); }

// Only the store is guarded, so that the compiler can share what runs of one column read from the epilogue.
INLINE void write_at(__global OUT_TYPE *out, Run sums, uint group, uint row, uint column, EPILOGUE)
{
#if FUSED
    const uint at = result_at(group, MIN(row, ROWS - 1), column < OUT_C ? column : 0);
    const WideRun value = finish_fused(sums, at, channel_at(group, column), epilogue);
    if ((row < ROWS) & (column < OUT_C))
        store_fused(out, value, at, epilogue);
#else
    const WideRun value = finish_run(sums, channel_at(group, column), epilogue);
    if ((row < ROWS) & (column < OUT_C))
        WRITE(OUT_TYPE, WRITE_WIDTH, out + result_at(group, row, column), value);
#endif
}
