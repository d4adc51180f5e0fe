// Direct convolution, blocked in registers.
//
// A work-item loads a patch of input once and uses it for several taps.
//
// ITEM_Y, ITEM_X, ITEM_K     rows, columns and output channels that a work-item sums
// GROUP_Y, GROUP_X, GROUP_K  work-items of a work-group along each
// TAPS_Y, TAPS_X  taps that are unrolled and share a patch
// STEP_C          input channels that are taken at a time
// K_WIDTH         output channels in a vector of sums
// ITEM_STRIDE, VECTOR_STRIDE  output channels between neighbouring work-items, and between the vectors of one
// LOAD_WIDTH      channels in one read of the input
// DEPTHWISE       each lane of a vector has its own input channel (NHWC, one channel in and out of each group)
// INTERIOR        a second copy of the loop, without bounds checks, serves work-items whose input is all inside
// HALO            the work-group first copies STEP_C channels of its input tile, plane by plane, and their
//                 weights into local memory. Otherwise work-items read global memory.
// With HALO only:
// TILE_H, TILE_W  rows and columns of the input tile
// TILE_PITCH, TILE_PLANE  elements from one of its rows to the next, and from one channel to the next
// TILE_SIZE, LOCAL_SIZE   elements of the tile, which the weights follow, and of all local memory
// LOCAL_ALIGNMENT  bytes that local memory is aligned to
// BURST           reads of the input that a work-item issues before it stores any
// ROW_WIDTH, COPY_WIDTH   vector widths for reading a row of the tile, and for copying the weights
// STAGE           results pass through local memory, so that channel counts that fit no vector are still
//                 written by neighbouring work-items to neighbouring addresses
// Types, tensors, the window and FLOAT_TERMS are in common.cl, and WRITE_*, FUSED* and ALL_CHANNELS are in epilogue.cl.

#define VECTORS CEIL_DIV(ITEM_K, K_WIDTH)
#define BLOCK_Y (GROUP_Y * ITEM_Y)
#define BLOCK_X (GROUP_X * ITEM_X)
#define BLOCK_K (GROUP_K * ITEM_K)
#define BLOCKS_Y CEIL_DIV(OUT_H, BLOCK_Y)
#define BLOCKS_X CEIL_DIV(OUT_W, BLOCK_X)
#define BLOCKS_K CEIL_DIV(ALL_CHANNELS, BLOCK_K)
#define CHUNKS CEIL_DIV(IN_C, STEP_C)

// Weights are packed as [block][channel][tap][vector][item][lane].
#define TAP_WEIGHTS (VECTORS * GROUP_K * K_WIDTH)
#define CHUNK_WEIGHTS (STEP_C * KERNEL_Y * KERNEL_X * TAP_WEIGHTS)

// A patch leaves out the rows and columns that a long stride jumps over.
#define REACH_Y ((TAPS_Y - 1) * DILATION_Y + 1)
#define REACH_X ((TAPS_X - 1) * DILATION_X + 1)
#define HOP_Y MIN(STEP_Y, REACH_Y)
#define HOP_X (HALO ? STEP_X : MIN(STEP_X, REACH_X))
#define PATCH_H ((ITEM_Y - 1) * HOP_Y + REACH_Y)
#define PATCH_W ((ITEM_X - 1) * HOP_X + REACH_X)
#define PATCH_Y(row) ((row) / HOP_Y * STEP_Y + (row) % HOP_Y)
#define PATCH_X(column) ((column) / HOP_X * STEP_X + (column) % HOP_X)

typedef VEC(ACC, K_WIDTH) Sums;
#define SUM(y, x, k) LANE(sums[y][x][(k) / K_WIDTH], (k) % K_WIDTH)
#define CHANNEL(k) (item_k * ITEM_STRIDE + (k) / K_WIDTH * VECTOR_STRIDE + (k) % K_WIDTH)

#if DEPTHWISE
typedef Sums Pixel[VECTORS];
#define FACTOR(pixel, c, v) pixel[v]
#else
typedef ACC Pixel[HALO ? 1 : STEP_C];
#define FACTOR(pixel, c, v) pixel[c]
#endif
typedef Pixel Row[PATCH_W]; // passed whole: Mesa keeps a patch in memory if it is reached through its first pixel

#if HALO
#define INNER_C 1
#define WEIGHT(at) LOCAL_VEC(K_WIDTH, filter + (at))
#define PLANE_VECTORS (TILE_H * TILE_W * (STEP_C / LOAD_WIDTH))

INLINE void load_tile(__local ACC *tile, __global const IN_TYPE *in, int top, int left, uint first_c, EPILOGUE)
{
    // Several loads are issued before the first is stored, so that their latencies overlap.
    ROLLED for (uint first = LOCAL_INDEX; first < PLANE_VECTORS; first += BURST * ITEMS) {
        VEC(ACC, LOAD_WIDTH) values[BURST];
        uint to[BURST];
        UNROLL for (uint i = 0; i < BURST; i++) {
            const uint index = first + i * ITEMS;
            const uint pixel = IN_PLANAR ? index % (TILE_H * TILE_W) : index / (STEP_C / LOAD_WIDTH);
            const uint c = IN_PLANAR ? index / (TILE_H * TILE_W) : index % (STEP_C / LOAD_WIDTH) * LOAD_WIDTH;
            const uint y = top + pixel / TILE_W, x = left + pixel % TILE_W;
            to[i] = c * TILE_PLANE + pixel / TILE_W * TILE_PITCH + pixel % TILE_W;
            values[i] = 0;
            if ((index < PLANE_VECTORS) & (y < IN_H) & (x < IN_W) & (IN_C % STEP_C == 0 || first_c + c < IN_C))
                values[i] = READ_INPUT(LOAD_WIDTH, in + (y * IN_STRIDE_H + x * IN_STRIDE_W + (first_c + c) * IN_STRIDE_C));
        }
        UNROLL for (uint i = 0; i < BURST; i++)
            if (first + i * ITEMS < PLANE_VECTORS)
                UNROLL for (uint lane = 0; lane < LOAD_WIDTH; lane++)
                    tile[to[i] + lane * TILE_PLANE] = LANE(values[i], lane);
    }
}

INLINE void load_row(Row *row, __local const ACC *from)
{
    UNROLL for (uint x = 0; x < PATCH_W; x += ROW_WIDTH) {
        const VEC(ACC, ROW_WIDTH) values = LOCAL_VEC(ROW_WIDTH, from + x);
        UNROLL for (uint lane = 0; lane < ROW_WIDTH; lane++)
            if (x + lane < PATCH_W)
                (*row)[x + lane][0] = LANE(values, lane);
    }
}
#else
#define INNER_C STEP_C
#define WEIGHT(at) READ(RHS_TYPE, K_WIDTH, filter + (at))

INLINE void load_row(Row *row, __global const IN_TYPE *in, int y, int left, uint first_c, bool interior, EPILOGUE)
{
    UNROLL for (uint column = 0; column < PATCH_W; column++) {
        const int x = left + (int)PATCH_X(column);
        const bool inside = interior | ((uint)y < IN_H) & ((uint)x < IN_W);
        __global const IN_TYPE *from = in + (y * IN_STRIDE_H + left * IN_STRIDE_W) + PATCH_X(column) * IN_STRIDE_W;
#if DEPTHWISE
        UNROLL for (uint v = 0; v < VECTORS; v++)
            (*row)[column][v] = inside ? READ_INPUT(K_WIDTH, from + v * K_WIDTH) : (Sums)(0);
#else
        UNROLL for (uint c = 0; c < STEP_C; c += LOAD_WIDTH) {
            VEC(ACC, LOAD_WIDTH) values = 0;
            if (inside & (IN_C % STEP_C == 0 || first_c + c < IN_C))
                values = READ_INPUT(LOAD_WIDTH, from + (first_c + c) * IN_STRIDE_C);
            UNROLL for (uint lane = 0; lane < LOAD_WIDTH; lane++)
                (*row)[column][c + lane] = LANE(values, lane);
        }
#endif
    }
}
#endif

INLINE void sum_up(Sums sums[ITEM_Y][ITEM_X][VECTORS], __local ACC *memory, __global const IN_TYPE *in,
                   __global const RHS_TYPE *weights, int top, int left, uint own_y, uint own_x, uint item_k, bool interior,
                   EPILOGUE)
{
    ROLLED for (uint chunk = 0; chunk < CHUNKS; chunk++) {
#if HALO
        _Pragma("unroll 4") for (uint at = LOCAL_INDEX * COPY_WIDTH; at < CHUNK_WEIGHTS; at += ITEMS * COPY_WIDTH)
            LOCAL_VEC(COPY_WIDTH, memory + TILE_SIZE + at) = READ(RHS_TYPE, COPY_WIDTH, weights + chunk * CHUNK_WEIGHTS + at);
        load_tile(memory, in, top, left, chunk * STEP_C, epilogue);
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
        ROLLED for (uint pass = 0; pass < STEP_C / INNER_C * (KERNEL_Y / TAPS_Y) * (KERNEL_X / TAPS_X); pass++) {
            const uint ky = pass / (KERNEL_X / TAPS_X) % (KERNEL_Y / TAPS_Y) * TAPS_Y;
            const uint kx = pass % (KERNEL_X / TAPS_X) * TAPS_X;
            const uint down = own_y * STEP_Y + ky * DILATION_Y, along = own_x * STEP_X + kx * DILATION_X;
            // Passes follow the packed order, since rows are unrolled only when columns are.
            const uint first_weight = pass * (TAPS_Y * TAPS_X * TAP_WEIGHTS) + item_k * K_WIDTH;
#if HALO
            __local const ACC *filter = memory + TILE_SIZE + first_weight;
            __local const ACC *corner = memory + pass / (KERNEL_Y / TAPS_Y * (KERNEL_X / TAPS_X)) * TILE_PLANE
                                        + down * TILE_PITCH + along;
#else
            __global const RHS_TYPE *filter = weights + (chunk * CHUNK_WEIGHTS + first_weight);
#endif
            Row patch[PATCH_H];
            UNROLL for (uint ty = 0; ty < TAPS_Y; ty++) {
                // Each row is loaded just before its first use, so that few are live at once.
                UNROLL for (uint y = 0; y < ITEM_Y; y++) {
                    const uint row = y * HOP_Y + ty * DILATION_Y;
                    if (y + 1 < ITEM_Y && ty * DILATION_Y >= HOP_Y && HOP_Y % DILATION_Y == 0)
                        continue;
#if HALO
                    load_row(&patch[row], corner + PATCH_Y(row) * TILE_PITCH);
#else
                    load_row(&patch[row], in, top + (int)(down + PATCH_Y(row)), left + (int)along, chunk * STEP_C, interior, epilogue);
#endif
                }
                UNROLL for (uint tx = 0; tx < TAPS_X; tx++)
                    UNROLL for (uint c = 0; c < INNER_C; c++)
                        UNROLL for (uint v = 0; v < VECTORS; v++) {
                            const Sums weight = WEIGHT((c * KERNEL_Y * KERNEL_X + ty * KERNEL_X + tx) * TAP_WEIGHTS + v * GROUP_K * K_WIDTH);
                            UNROLL for (uint y = 0; y < ITEM_Y; y++)
                                UNROLL for (uint x = 0; x < ITEM_X; x++)
#if FLOAT_TERMS
                                    ADD_TERM(K_WIDTH, sums[y][x][v],
                                             FACTOR(patch[y * HOP_Y + ty * DILATION_Y][x * HOP_X + tx * DILATION_X], c, v), weight);
#else
                                    sums[y][x][v] += FACTOR(patch[y * HOP_Y + ty * DILATION_Y][x * HOP_X + tx * DILATION_X], c, v) * weight;
#endif
                        }
            }
        }
#if HALO
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
    }
}

#include "all_at_once.cl"

INLINE void write_pixel(__global OUT_TYPE *out, Run run, uint y, uint x, uint channel, EPILOGUE)
{
    if ((y < OUT_H) & (x < OUT_W) & (ALL_CHANNELS % BLOCK_K == 0 || channel < ALL_CHANNELS))
        write_run(out + (y * OUT_STRIDE_H + x * OUT_STRIDE_W + channel * OUT_STRIDE_C), run, channel, epilogue);
}

KERNEL void direct(__global OUT_TYPE *restrict out, __global const IN_TYPE *restrict in,
                   __global const RHS_TYPE *restrict weights, EPILOGUE)
{
    const uint item = LOCAL_INDEX, block = GROUP_INDEX;
    const uint item_k = IN_PLANAR ? item / (GROUP_X * GROUP_Y) : item % GROUP_K;
    const uint place = IN_PLANAR ? item % (GROUP_X * GROUP_Y) : item / GROUP_K;
    const uint own_y = place / GROUP_X * ITEM_Y, own_x = place % GROUP_X * ITEM_X;
    const uint first_k = block % BLOCKS_K * BLOCK_K;
    const uint first_x = block / BLOCKS_K % BLOCKS_X * BLOCK_X;
    const uint first_y = block / (BLOCKS_K * BLOCKS_X) % BLOCKS_Y * BLOCK_Y;
    const uint image = block / (BLOCKS_K * BLOCKS_X * BLOCKS_Y);
    const int top = (int)first_y * STEP_Y - PAD_Y, left = (int)first_x * STEP_X - PAD_X;
#if NVIDIA && FUSED && !FUSED_ORIGIN && DEPTHWISE && ITEM_K <= 8
    UNROLL for (uint k = 0; k < ITEM_K; k += FUSED_WIDTH)
        read_ahead(0, ALL_CHANNELS % BLOCK_K ? MIN(first_k + CHANNEL(k), ALL_CHANNELS - FUSED_WIDTH) : first_k + CHANNEL(k), epilogue);
#endif
#if ALL_AT_ONCE
    __local Sums filter[CHUNK_WEIGHTS / K_WIDTH];
    copy_filter(filter, weights + block % BLOCKS_K * CHUNK_WEIGHTS);
#endif
#if HALO
    __local ACC memory[LOCAL_SIZE] __attribute__((aligned(LOCAL_ALIGNMENT)));
#else
    __local ACC *memory = 0;
    if (first_y + own_y >= OUT_H || first_x + own_x >= OUT_W || first_k + CHANNEL(0) >= ALL_CHANNELS)
        return;
#endif
    in += image * IN_STRIDE_N + (OUT_G > 1 ? (first_k + (HALO ? 0 : CHANNEL(0))) / OUT_C * IN_STRIDE_G : 0);
#if IN_START
    in += IN_START;
#endif
    out += image * OUT_STRIDE_N;
    weights += block % BLOCKS_K * (CHUNKS * CHUNK_WEIGHTS);

    Sums sums[ITEM_Y][ITEM_X][VECTORS];
    UNROLL for (uint y = 0; y < ITEM_Y; y++)
        UNROLL for (uint x = 0; x < ITEM_X; x++)
            UNROLL for (uint v = 0; v < VECTORS; v++)
                sums[y][x][v] = 0;

#if ALL_AT_ONCE
    sum_at_once(sums, in, filter + item_k, top + (int)own_y * STEP_Y, left + (int)own_x * STEP_X);
#else
#if INTERIOR
    const int first_row = top + (int)own_y * STEP_Y, first_column = left + (int)own_x * STEP_X;
    if ((first_row >= 0) & (first_row + (ITEM_Y - 1) * STEP_Y + (KERNEL_Y - 1) * DILATION_Y < IN_H)
        & (first_column >= 0) & (first_column + (ITEM_X - 1) * STEP_X + (KERNEL_X - 1) * DILATION_X < IN_W))
        sum_up(sums, memory, in, weights, top, left, own_y, own_x, item_k, true, epilogue);
    else
#endif
        sum_up(sums, memory, in, weights, top, left, own_y, own_x, item_k, false, epilogue);
#endif
#if FLOAT_TERMS
    UNROLL for (uint y = 0; y < ITEM_Y; y++)
        UNROLL for (uint x = 0; x < ITEM_X; x++)
            UNROLL for (uint v = 0; v < VECTORS; v++)
                sums[y][x][v] = WHOLE(K_WIDTH, sums[y][x][v]);
#endif

    UNROLL for (uint y = 0; y < ITEM_Y; y++) {
#if STAGE
        UNROLL for (uint x = 0; x < ITEM_X; x++)
            UNROLL for (uint k = 0; k < ITEM_K; k++)
                memory[(place * ITEM_X + x) * BLOCK_K + CHANNEL(k)] = SUM(y, x, k);
        barrier(CLK_LOCAL_MEM_FENCE);
        _Pragma("unroll 4") for (uint at = item; at < GROUP_Y * BLOCK_X * BLOCK_K; at += ITEMS)
            write_pixel(out, memory[at], first_y + at / (BLOCK_X * BLOCK_K) * ITEM_Y + y,
                        first_x + at / BLOCK_K % BLOCK_X, first_k + at % BLOCK_K, epilogue);
        barrier(CLK_LOCAL_MEM_FENCE);
#else
        UNROLL for (uint x = 0; x < ITEM_X; x += (WRITE_CHANNELS ? 1 : WRITE_WIDTH))
            UNROLL for (uint k = 0; k < ITEM_K; k += (WRITE_CHANNELS ? WRITE_WIDTH : 1)) {
                Run run;
                UNROLL for (uint lane = 0; lane < WRITE_WIDTH; lane++)
                    LANE(run, lane) = SUM(y, x + lane * !WRITE_CHANNELS, k + lane * WRITE_CHANNELS);
                write_pixel(out, run, first_y + own_y + y, first_x + own_x + x, first_k + CHANNEL(k), epilogue);
            }
#endif
    }
}
