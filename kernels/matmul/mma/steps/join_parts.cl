// Adds up the parts of a tile that several work-groups share (parts.cl).
//
// Takes `runs`, `tile` and `part`. Every work-group but the tile's last returns here, and that one is left with
// the whole sums in `runs`.

    keep_part(partial, runs, tile, part, item);
    if (!arrive(arrived + tile, (__local int *)memory, item))
        return;
    UNROLL for (uint r = 0; r < RUNS; r++)
        runs[r] = add_parts(partial, tile, r, item);
