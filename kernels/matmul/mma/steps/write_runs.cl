// Applies the epilogue and stores the results, by the quick way of scaling.cl where the scales allow it.
//
// Takes `runs`, RUN_M and RUN_N. Leaves the tile in `out`. The macros are in mma.cl, parts.cl and common.cl.

#define EACH_RUN UNROLL for (uint r = 0; r < RUNS; r++) if (EXISTS(r * ITEMS + item, TILE_RUNS))
#define RUN_PLACE(r) group, pixel_of(block_m, RUN_M(r)), block_n * BLOCK_N + RUN_N(r)
#if QUICK_SCALING
    bool usual = true;
    EACH_RUN
        usual &= usual_scales(channel_at(group, block_n * BLOCK_N + RUN_N(r)), epilogue);
    if (usual) {
        EACH_RUN
            write_scaled(out, runs[r], RUN_PLACE(r), epilogue);
        return;
    }
#endif
    EACH_RUN
        write_at(out, runs[r], RUN_PLACE(r), epilogue);
