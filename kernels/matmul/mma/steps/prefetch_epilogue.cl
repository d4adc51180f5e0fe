// Has what the tile's epilogue reads come into the cache while the product is summed.
//
// Takes the tile's place. The macros are in tile.cl, epilogue.cl and common.cl.

#if NVIDIA && FUSED
#define NEAR_ROWS (FUSED_RESIDUAL ? BLOCK_M : 1)
#define NEAR_WIDTH (FUSED_RESIDUAL ? 16 : 8)
#define NEAR_COLUMNS CEIL_DIV(BLOCK_N, NEAR_WIDTH)
    UNROLL for (uint i = 0; i < NEAR_ROWS * NEAR_COLUMNS; i += ITEMS) {
        const uint m = MIN((i + item) / NEAR_COLUMNS, NEAR_ROWS - 1);
        const uint n = MIN(block_n * BLOCK_N + (i + item) % NEAR_COLUMNS * NEAR_WIDTH, OUT_C - 1);
        if (NEAR_ROWS > 1 || item < NEAR_COLUMNS)
            prefetch_finish(result_at(group, MIN(pixel_of(block_m, m), ROWS - 1), n), channel_at(group, n), epilogue);
    }
#endif
