// The two transforms of a kernel that keeps its tiles and their products in local memory.
//
// PLANE, PRODUCTS_PLANE  floats from one element to the next, among the tiles and among the products
// A tile's sizes and matrices are in tile.cl, and the tensors are in common.cl.

INLINE void transform_input(__local float *to, __global const IN_TYPE *in, Tile tile, bool has_channel)
{
    const bool exists = (TILES % PASS_TILES == 0 || tile.image < IN_N) & has_channel;
    #include "read_tile.cl"
    Values result[ELEMENTS];
    EACH_LINE for (uint x = 0; x < SIZE_X; x++) {
        INPUT_Y(result + x, halfway + x, SIZE_X)
        UNROLL for (uint y = 0; y < SIZE_Y; y++)
            LOCAL_VEC(WIDTH, to + (y * SIZE_X + x) * PLANE) = result[y * SIZE_X + x];
    }
}

#define PRODUCT(element) LOCAL_VEC(WIDTH, from + (element) * PRODUCTS_PLANE)

INLINE void transform_back(__global OUT_TYPE *out, __local const float *from, Tile tile, OPERANDS, EPILOGUE)
{
    #include "write_tile.cl"
}
