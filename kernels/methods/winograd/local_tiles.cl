// The two transforms of a kernel that keeps its tiles and their products in local memory.
//
// STEP_C            input channels that local memory holds
// PLANE             floats from one element of the tiles to the next there
// PRODUCT(element)  reads that element of a tile's products, which start at `from`
// A tile's sizes and matrices are in tile.cl, and the tensors are in common.cl.

INLINE void transform_input(__local float *to, __global const IN_TYPE *in, Tile tile)
{
    const bool exists = (TILES % PASS_TILES == 0 || tile.image < IN_N) & (IN_C % STEP_C == 0 || tile.channel < IN_C);
    #include "read_tile.cl"
    Values result[ELEMENTS];
    UNROLL for (uint x = 0; x < SIZE_X; x++) {
        INPUT_Y(result + x, halfway + x, SIZE_X)
        UNROLL for (uint y = 0; y < SIZE_Y; y++)
            LOCAL_VEC(WIDTH, to + (y * SIZE_X + x) * PLANE) = result[y * SIZE_X + x];
    }
}

INLINE void transform_back(__global OUT_TYPE *out, __local const float *from, Tile tile, OPERANDS, EPILOGUE)
{
    #include "write_tile.cl"
}
