// Starts the copies of the first AHEAD steps (tile.cl) into local memory.
//
// Takes the places from locate.cl. Leaves `source`, which says where the tile's rows lie in the input, and one
// batch of copies in flight for each of those steps. The macros are in tile.cl.

    Source source;
    find_source(&source, block_m, group, item);
    UNROLL for (uint step = 0; step < AHEAD; step++) {
        fetch(memory, lhs, panel, &source, part, step, item, epilogue);
        CLOSE_COPIES;
    }
