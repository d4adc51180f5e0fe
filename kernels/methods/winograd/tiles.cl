// Winograd's input and output transforms, as kernels of their own.
//
// Work-items share nothing. The transformed tensor has a group for each element of a tile, and a pixel for each tile
// of this pass.
//
// FORWARD  the program transforms the input; otherwise it transforms the products back
// A tile's sizes and matrices are in tile.cl, and the tensors are in common.cl.

#if FORWARD
KERNEL void winograd_input(__global OUT_TYPE *restrict tiles, __global const IN_TYPE *restrict in, int first)
{
    if (GLOBAL_INDEX >= PASS_TILES * (IN_C / WIDTH))
        return;
    const Tile tile = find_tile(IN_C, first, GLOBAL_INDEX);
    const bool exists = TILES % PASS_TILES == 0 || tile.image < IN_N;
    #include "read_tile.cl"
    tiles += tile.slot * OUT_STRIDE_W + tile.channel * OUT_STRIDE_C;
    Values result[SIZE_Y * SIZE_X];
    UNROLL for (uint x = 0; x < SIZE_X; x++) {
        INPUT_Y(result + x, halfway + x, SIZE_X)
        UNROLL for (uint y = 0; y < SIZE_Y; y++)
            WRITE(OUT_TYPE, WIDTH, tiles + (y * SIZE_X + x) * OUT_STRIDE_G, result[y * SIZE_X + x]);
    }
}
#else
#define PRODUCT(element) READ(IN_TYPE, WIDTH, products + (element) * IN_STRIDE_G)

KERNEL void winograd_output(__global OUT_TYPE *restrict out, __global const IN_TYPE *restrict products, OPERANDS, EPILOGUE, int first)
{
    const Tile tile = find_tile(OUT_C, first, GLOBAL_INDEX);
    if (GLOBAL_INDEX >= PASS_TILES * (OUT_C / WIDTH) || tile.image >= OUT_N)
        return;
    products += tile.slot * IN_STRIDE_W + tile.channel * IN_STRIDE_C;
    #include "write_tile.cl"
}
#endif
