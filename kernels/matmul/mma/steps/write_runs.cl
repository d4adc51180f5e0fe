// Applies the epilogue and stores the results, by the quick way of scaling.cl where the scales allow it.
//
// Takes `runs`, `scaling`, RUN_M and RUN_N. Leaves the tile in `out`. The macros are in tile.cl, parts.cl,
// epilogue.cl and common.cl.

#define EACH_RUN UNROLL for (uint r = 0; r < RUNS; r++) if (STORES_RUN(r))
#define RUN_PLACE(r) group, pixel_of(block_m, RUN_M(r)), block_n * BLOCK_N + RUN_N(r)
#if QUANTISED && !SLOPES && !FUSED
    if (scaling.usual) {
        EACH_RUN
            write_scaled(out, runs[r], scaling.scales + RUN_N(r), RUN_PLACE(r), epilogue);
#if WARPGROUPS && JOIN
        continue;  // with the next share
#else
        return;
#endif
    }
#endif
#if defined(FUSED_RESIDUAL) || WARPGROUPS && (FUSED || !QUANTISED && (BIAS || SLOPES))
#if FUSED
#define READ_TOGETHER MIN(FUSED_WIDTH, 4)
#else
#define READ_TOGETHER 4
#endif
    // All reads start before the first store. Left alone, the compiler moves each under its store's guard.
    EACH_RUN {
        const uint column = block_n * BLOCK_N + RUN_N(r);
#if FUSED
        const uint at = result_at(group, MIN(pixel_of(block_m, RUN_M(r)), ROWS - 1), column < OUT_C ? column : 0);
        runs[r] = finish_fused(runs[r], at, channel_at(group, column), epilogue);
#else
        runs[r] = finish_run(runs[r], channel_at(group, column), epilogue);
#endif
    }
    EACH_RUN
        UNROLL for (uint i = 0; i < WRITE_WIDTH; i += READ_TOGETHER)
            COMPUTE_NOW(LANE(runs[r], i));
    EACH_RUN
        if ((pixel_of(block_m, RUN_M(r)) < ROWS) & (block_n * BLOCK_N + RUN_N(r) < OUT_C))
#if FUSED
            store_fused(out, runs[r], result_at(RUN_PLACE(r)), epilogue);
#else
            WRITE(OUT_TYPE, WRITE_WIDTH, out + result_at(RUN_PLACE(r)), runs[r]);
#endif
#else
    EACH_RUN
        write_at(out, runs[r], RUN_PLACE(r), epilogue);
#endif
