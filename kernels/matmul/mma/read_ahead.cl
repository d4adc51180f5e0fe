// In a model, starts the reads of a small tile's formula, so that they end while the product is summed.
//
// This follows the kernel, since RUN_M and RUN_N are in steps/collect_runs.cl. The other macros are in tile.cl,
// parts.cl, epilogue.cl and common.cl.

#if READS_AHEAD
INLINE void read_tile_ahead(uint group, uint block_m, uint block_n, uint part, uint item, uint warp_m, uint warp_n, EPILOGUE)
{
    const uint lane = item % 32;
    UNROLL for (uint r = 0; r < RUNS; r++) {
        const uint column = block_n * BLOCK_N + RUN_N(r);
        const uint at = result_at(group, MIN(pixel_of(block_m, RUN_M(r)), ROWS - 1), column < OUT_C ? column : 0);
        UNROLL for (uint i = 0; i < WRITE_WIDTH; i += FUSED_WIDTH)
            read_ahead(at + i, channel_at(group, column) + i, epilogue);
    }
}
#endif
