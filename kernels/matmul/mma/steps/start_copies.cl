// Starts the copies of the first AHEAD steps (tile.cl) into local memory.
//
// Takes the places from locate.cl. Leaves `source`, which says where the tile's rows lie in the input, and one
// batch of copies in flight for each of those steps. The macros are in tile.cl, epilogue.cl and common.cl.

#if FUSED
    // In a model the weights go first, since a joined launch can fetch them while it waits for its input.
    UNROLL for (uint i = 0; i < AHEAD * RHS_BYTES / 16; i += ITEMS)
        if (EXISTS(i + item, AHEAD * RHS_BYTES / 16))
            copy_uncached(memory, RHS_AT(0) + (i + item) * 16, panel + (i + item) * 16, true);
#endif
    Source source;
    find_source(&source, block_m, group, item);
    UNROLL for (uint step = 0; step < AHEAD; step++) {
        fetch(memory, lhs, panel, &source, part, step, item, epilogue);
        CLOSE_COPIES;
    }
