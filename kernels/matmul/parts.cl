// Adding up a tile whose reduction is split among several work-groups.
//
// SPLIT      work-groups that each compute a part of one tile's sums
// JOIN       SPLIT is above 1 and the last of them to finish adds the parts up; otherwise a second kernel does
// TILE_RUNS  runs of results (epilogue.cl) in a tile
// RUNS       those that one work-item holds, rounded up
// ITEMS, NVIDIA and ACQUIRING are in common.cl.

#define EXISTS(index, count) ((count) % ITEMS == 0 || (index) < (count))
#define PARTIAL(tile, part, r) partial[(((tile) * SPLIT + (part)) * RUNS + (r)) * ITEMS + item]

INLINE void keep_part(__global Run *partial, const Run *runs, uint tile, uint part, uint item)
{
    UNROLL for (uint r = 0; r < RUNS; r++)
        if (EXISTS(r * ITEMS + item, TILE_RUNS))
            PARTIAL(tile, part, r) = runs[r];
}

// Always in the same order, so that the result does not depend on who came last.
INLINE Run add_parts(__global const Run *partial, uint tile, uint r, uint item)
{
    Run run = 0;
    if (EXISTS(r * ITEMS + item, TILE_RUNS))
        UNROLL for (uint part = 0; part < SPLIT; part++)
            run += PARTIAL(tile, part, r);
    return run;
}

#if JOIN
// OpenCL 1.2 promises no order between work-groups, so the host offers JOIN only where this fence gives it.
#if NVIDIA && ACQUIRING
#define DEVICE_FENCE asm volatile("fence.acq_rel.gpu;" ::: "memory")
#elif NVIDIA
#define DEVICE_FENCE asm volatile("membar.gl;" ::: "memory")
#else
#define DEVICE_FENCE mem_fence(CLK_GLOBAL_MEM_FENCE)
#endif

// Whether this work-group is its tile's last. All its work-items call this, after `keep_part`.
INLINE bool arrive(__global int *arrived, __local int *last, uint item)
{
    barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
    if (item == 0) {
        DEVICE_FENCE;
        *last = atomic_inc(arrived) == SPLIT - 1;
        DEVICE_FENCE;
        if (*last)
            *arrived = 0;
    }
    barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
    return *last;
}

KERNEL void clear_arrivals(__global int *arrived, int tiles)
{
    if (GLOBAL_INDEX < tiles)
        arrived[GLOBAL_INDEX] = 0;
}
#endif
