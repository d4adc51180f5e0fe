// Winograd in one kernel, with the transformed tiles in local memory and the products in registers.
//
// A work-group takes PASS_TILES tiles (tile.cl) and a block of output channels. In each step it transforms STEP_C input
// channels of its tiles. Then every work-item multiplies a block of one element's matrices. At the end the products go
// back through local memory, STEP_C output channels at a time.
//
// ITEM_M, ITEM_N    tiles and output channels that a work-item sums
// GROUP_M, GROUP_N  work-items of one element along each
// STEP_C            channels that local memory holds
// VECTOR            output channels in a vector of sums
// READ_C            input channels in one read of local memory
// PITCH, PLANE      floats from one tile to the next there, and from one element to the next
// ELEMENT_STRIDE, CHANNEL_STRIDE, VECTOR_STRIDE  floats between neighbours in the packed weights
// A tile's sizes and matrices are in tile.cl, and the tensors are in common.cl.

#define ELEMENTS (SIZE_Y * SIZE_X)
#define BLOCK_N (GROUP_N * ITEM_N)
#define BLOCKS_N CEIL_DIV(OUT_C, BLOCK_N)
#define VECTORS (ITEM_N / VECTOR)
#define EACH_TILE ROLLED for (uint index = LOCAL_INDEX; index < PASS_TILES * (STEP_C / WIDTH); index += ITEMS)

typedef VEC(float, VECTOR) Sums;

#define PRODUCT(element) LOCAL_VEC(WIDTH, from + (element) * PLANE)
#include "local_tiles.cl"

KERNEL void winograd_fused(__global OUT_TYPE *restrict out, OPERANDS, __global const float *restrict weights, EPILOGUE)
{
    __local float memory[ELEMENTS * PLANE] __attribute__((aligned(4 * VECTOR)));
    const uint own_n = LOCAL_INDEX % GROUP_N, own_m = LOCAL_INDEX / GROUP_N % GROUP_M, element = LOCAL_INDEX / (GROUP_N * GROUP_M);
    const uint block_n = GROUP_INDEX % BLOCKS_N, first = GROUP_INDEX / BLOCKS_N * PASS_TILES;
    __local float *own = memory + element * PLANE + own_m * PITCH;
    weights += block_n * (CEIL_DIV(IN_C, STEP_C) * STEP_C * ELEMENTS * BLOCK_N) + element * ELEMENT_STRIDE + own_n * VECTOR;

    Sums sums[ITEM_M][VECTORS];
    UNROLL for (uint m = 0; m < ITEM_M; m++)
        UNROLL for (uint v = 0; v < VECTORS; v++)
            sums[m][v] = 0;

    ROLLED for (uint first_c = 0; first_c < IN_C; first_c += STEP_C) {
        EACH_TILE {
            Tile tile = find_tile(STEP_C, first, index);
            __local float *to = memory + tile.slot * PITCH + tile.channel;
            tile.channel += first_c;
            transform_input(to, image, tile);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        _Pragma("unroll 4") for (uint c = 0; c < STEP_C; c += READ_C) {
            VEC(float, READ_C) left[ITEM_M];
            UNROLL for (uint m = 0; m < ITEM_M; m++)
                left[m] = LOCAL_VEC(READ_C, own + m * GROUP_M * PITCH + c);
            UNROLL for (uint i = 0; i < READ_C; i++)
                UNROLL for (uint v = 0; v < VECTORS; v++) {
                    const Sums right = GLOBAL_VEC(float, VECTOR, weights + (first_c + c + i) * CHANNEL_STRIDE + v * VECTOR_STRIDE);
                    UNROLL for (uint m = 0; m < ITEM_M; m++)
                        sums[m][v] += LANE(left[m], i) * right;
                }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    ROLLED for (uint first_n = 0; first_n < BLOCK_N; first_n += STEP_C) {
        UNROLL for (uint v = 0; v < VECTORS; v++) {
            const uint n = (v * GROUP_N + own_n) * VECTOR - first_n;
            if (n < STEP_C)
                UNROLL for (uint m = 0; m < ITEM_M; m++)
                    LOCAL_VEC(VECTOR, own + m * GROUP_M * PITCH + n) = sums[m][v];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_TILE {
            Tile tile = find_tile(STEP_C, first, index);
            __local const float *from = memory + tile.slot * PITCH + tile.channel;
            const bool summed = first_n + tile.channel < BLOCK_N;
            tile.channel += block_n * BLOCK_N + first_n;
            if (summed & (tile.channel < OUT_C) & (tile.image < OUT_N))
                transform_back(out, from, tile, image, filters, epilogue);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
