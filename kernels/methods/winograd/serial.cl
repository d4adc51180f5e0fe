// Winograd in one kernel for a CPU, where a work-group is one work-item and local memory is its core's cache.
//
// The work-item transforms all input channels of PASS_TILES tiles (tile.cl). For each ITEM_N output channels, it
// then multiplies every element's matrices, and transforms those products back.
//
// ITEM_M, ITEM_N  tiles and output channels whose sums are in registers together
// PARTS           work-items that take the same tiles, and share the output channels
// VECTOR          output channels in a vector of sums
// PRODUCTS_PLANE  floats from one element of the products to the next
// PLANE is in local_tiles.cl, a tile's sizes and matrices in tile.cl, and the tensors in common.cl.

#define ELEMENTS (SIZE_Y * SIZE_X)
#define VECTORS (ITEM_N / VECTOR)
#define BLOCKS_N CEIL_DIV(OUT_C, ITEM_N)
#define STEP_C IN_C
#define PRODUCT(element) LOCAL_VEC(WIDTH, from + (element) * PRODUCTS_PLANE)

// A CPU cannot keep a tile in its registers anyway. Transforms that stay loops are built sooner, and run no slower.
#undef UNROLL
#define UNROLL
#include "local_tiles.cl"
#undef UNROLL
#define UNROLL _Pragma("unroll")

INLINE void multiply(__local float *products, __local const float *tiles, __global const float *weights)
{
    VEC(float, VECTOR) sums[ITEM_M][VECTORS];
    UNROLL for (uint m = 0; m < ITEM_M; m++)
        UNROLL for (uint v = 0; v < VECTORS; v++)
            sums[m][v] = 0;
    _Pragma("unroll 2") for (size_t c = 0; c < IN_C; c++)
        UNROLL for (size_t m = 0; m < ITEM_M; m++)
            UNROLL for (size_t v = 0; v < VECTORS; v++)
                sums[m][v] += tiles[m * IN_C + c] * GLOBAL_VEC(float, VECTOR, weights + c * ITEM_N + v * VECTOR);
    UNROLL for (uint m = 0; m < ITEM_M; m++)
        UNROLL for (uint v = 0; v < VECTORS; v++)
            LOCAL_VEC(VECTOR, products + m * ITEM_N + v * VECTOR) = sums[m][v];
}

KERNEL void winograd_serial(__global OUT_TYPE *restrict out, OPERANDS, __global const float *restrict weights, EPILOGUE)
{
    __local float tiles[ELEMENTS * PLANE] __attribute__((aligned(64)));
    __local float products[ELEMENTS * PRODUCTS_PLANE] __attribute__((aligned(64)));
    const uint part = GROUP_INDEX % PARTS, first = GROUP_INDEX / PARTS * PASS_TILES;
    const uint count = MIN(PASS_TILES, TILES - first);

    ROLLED for (uint slot = 0; slot < CEIL_DIV(count, ITEM_M) * ITEM_M; slot++) {
        Tile tile = find_tile(WIDTH, first, slot);
        ROLLED for (; tile.channel < IN_C; tile.channel += WIDTH)
            transform_input(tiles + slot * IN_C + tile.channel, image, tile);
    }
    ROLLED for (uint block = part * BLOCKS_N / PARTS; block < (part + 1) * BLOCKS_N / PARTS; block++) {
        ROLLED for (uint element = 0; element < ELEMENTS; element++)
            ROLLED for (uint slot = 0; slot < count; slot += ITEM_M)
                multiply(products + element * PRODUCTS_PLANE + slot * ITEM_N, tiles + element * PLANE + slot * IN_C,
                         weights + (block * ELEMENTS + element) * (IN_C * ITEM_N));
        ROLLED for (uint slot = 0; slot < count; slot++) {
            Tile tile = find_tile(WIDTH, first, slot);
            ROLLED for (uint n = 0; n < MIN(ITEM_N, OUT_C - block * ITEM_N); n += WIDTH) {
                tile.channel = block * ITEM_N + n;
                transform_back(out, products + slot * ITEM_N + n, tile, image, filters, epilogue);
            }
        }
    }
}
