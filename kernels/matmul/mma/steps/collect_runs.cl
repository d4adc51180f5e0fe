// Regroups the sums into runs, the vectors that are stored. With STAGED they pass through local memory, where
// the shares of the WARPS_K warps are added up.
//
// Takes `sums`, and overwrites `memory`. Leaves `runs`, and RUN_M and RUN_N, which give a run's row and column in
// the tile. The macros are in tile.cl, parts.cl, epilogue.cl and common.cl.

    Run runs[RUNS];
#if STAGED
#define STAGE_AT(slice, m, n) \
    ((__local ACC *)memory + (WRITE_CHANNELS ? ((slice) * BLOCK_M + (m)) * STAGE_PITCH + (n) : ((slice) * BLOCK_N + (n)) * STAGE_PITCH + (m)))
#define RUN_START(r) (((r) * ITEMS + item) * WRITE_WIDTH)
#define RUN_M(r) (WRITE_CHANNELS ? RUN_START(r) / BLOCK_N : RUN_START(r) % BLOCK_M)
#define RUN_N(r) (WRITE_CHANNELS ? RUN_START(r) % BLOCK_N : RUN_START(r) / BLOCK_M)
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (uint j = 0; j < 2 * FRAGS_M; j++)
        UNROLL for (uint i = 0; i < 2 * FRAGS_N; i += 2) {
#if WRITE_CHANNELS
            LOCAL_VEC(2, STAGE_AT(warp_k, OWN_M(j), OWN_N(i))) = (VEC(ACC, 2))(SUM(j, i), SUM(j, i + 1));
#else
            *STAGE_AT(warp_k, OWN_M(j), OWN_N(i)) = SUM(j, i);
            *STAGE_AT(warp_k, OWN_M(j), OWN_N(i + 1)) = SUM(j, i + 1);
#endif
        }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (uint r = 0; r < RUNS; r++) {
        runs[r] = 0;
        if (EXISTS(r * ITEMS + item, TILE_RUNS))
            UNROLL for (uint slice = 0; slice < WARPS_K; slice++)
                runs[r] += LOCAL_VEC(WRITE_WIDTH, STAGE_AT(slice, RUN_M(r), RUN_N(r)));
    }
#else
// A column's runs follow one another, since they share the values of the epilogue.
#define RUN_M(r) OWN_M(RUN_NUMBER(r) % (2 * FRAGS_M))
#define RUN_N(r) OWN_N(RUN_NUMBER(r) / (2 * FRAGS_M) * WRITE_WIDTH)
    UNROLL for (uint r = 0; r < RUNS; r++)
        UNROLL for (uint i = 0; i < WRITE_WIDTH; i++)
            LANE(runs[r], i) = SUM(r % (2 * FRAGS_M), r / (2 * FRAGS_M) * WRITE_WIDTH + i);
#endif
