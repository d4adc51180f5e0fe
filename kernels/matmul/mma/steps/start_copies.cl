// Starts the copies of the first AHEAD steps (mma.cl) into local memory.
//
// Takes the places from locate.cl. Leaves `source`, which says where the tile's rows lie in the input, and one
// batch of copies in flight for each of those steps. The macros are in mma.cl, epilogue.cl and common.cl.

    Source source;
    find_source(&source, block_m, group, item);
    UNROLL for (uint step = 0; step < AHEAD; step++) {
        fetch(memory, lhs, panel, &source, part, step, item, epilogue);
        CLOSE_COPIES;
    }
#ifdef FUSED_RESIDUAL
    // The tile's part of the residual comes into the cache while the product is summed.
    UNROLL for (uint i = 0; i < BLOCK_M * CEIL_DIV(BLOCK_N, 16); i += ITEMS) {
        const uint m = MIN((i + item) / CEIL_DIV(BLOCK_N, 16), BLOCK_M - 1), n = (i + item) % CEIL_DIV(BLOCK_N, 16) * 16;
        const uint at = result_at(group, MIN(pixel_of(block_m, m), ROWS - 1), MIN(block_n * BLOCK_N + n, OUT_C - 1));
        PREFETCH(FUSED_RESIDUAL + at);
    }
#endif
