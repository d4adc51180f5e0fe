// Has the tile's part of a residual come into the cache while the product is summed, unless all is read ahead.
//
// Takes the tile's place. The macros are in tile.cl, epilogue.cl and common.cl.

#if READS_AHEAD
    read_tile_ahead(group, block_m, block_n, part, item, warp_m, warp_n, epilogue);
#elif defined(FUSED_RESIDUAL)
    UNROLL for (uint i = 0; i < BLOCK_M * CEIL_DIV(BLOCK_N, 16); i += ITEMS) {
        const uint m = MIN((i + item) / CEIL_DIV(BLOCK_N, 16), BLOCK_M - 1), n = (i + item) % CEIL_DIV(BLOCK_N, 16) * 16;
        const uint at = result_at(group, MIN(pixel_of(block_m, m), ROWS - 1), MIN(block_n * BLOCK_N + n, OUT_C - 1));
        PREFETCH(FUSED_RESIDUAL + at);
    }
#endif
