// Matrix product on the matrix units of NVIDIA's Hopper GPUs.
//
// A work-group stays on its compute unit, and goes through many tiles of one block of columns. Its last warpgroup
// only loads: chunks of the left matrix (gather.cl), and steps of the right. The others only multiply and store.
// Each matrix passes through a ring of buffers, but the right one is loaded once if its ring holds every step.
//
// WORKERS   work-groups that share the tiles of one block of columns and one part of the reduction
// BATCH     rounds whose products are started together
// STAGGER   a warpgroup starts one step after the one before it, so that one multiplies while another stores
// REGISTERS  what a work-item that sums needs, roughly
// The sizes of a tile and its steps are in tile.cl, and LOADERS is in gather.cl. Types and tensors are in common.cl.
// With JOIN, the SPLIT work-groups (parts.cl) that share a tile have no other. FUSED is in epilogue.cl.

#define PANELS (OUT_G * BLOCKS_N * SPLIT)
#define RESIDENT (RHS_BUFFERS == STEPS)
#define ROUND_BYTES (RHS_BYTES / ROUNDS)
#define RIGHT_AT(buffer) ((buffer) * RHS_BYTES)
#define LEFT_AT(buffer) (RIGHT_AT(RHS_BUFFERS) + (buffer) * LHS_BYTES)

#define EACH_TILE \
    ROLLED for (uint block_m = worker; WORKERS < BLOCKS_M ? block_m < BLOCKS_M : block_m == worker; block_m += WORKERS)

// Each buffer has two gates (hopper.cl), which open when it has been filled and when it is free again.
#define GATE(number) (LOCAL_BYTES - 8 - (number) * 8)
#define LEFT_FULL(buffer) GATE(buffer)
#define LEFT_FREE(buffer) GATE(LHS_BUFFERS + (buffer))
#define RIGHT_FULL(buffer) GATE(2 * LHS_BUFFERS + (buffer))
#define RIGHT_FREE(buffer) GATE(2 * LHS_BUFFERS + RHS_BUFFERS + (buffer))
#define GATES (2 * LHS_BUFFERS + (2 - RESIDENT) * RHS_BUFFERS)

// Leaves a comment in the PTX, by which steps/joining/bodies.py knows where each role begins and ends.
#define MARK(words) asm volatile("/* " words " with %0 */" :: "n"(REGISTERS) : "memory")

// A place in a ring, and whether it has been round an odd number of times.
typedef struct {
    uint buffer, odd;
} Ring;

INLINE Ring next_in(Ring ring, uint buffers)
{
    const bool wraps = ring.buffer == buffers - 1;
    return (Ring){wraps ? 0 : ring.buffer + 1, ring.odd ^ wraps};
}

INLINE void set_gates_up(__local uchar *memory, uint warp)
{
    // The warps share this work, since lanes of one warp would only take turns at it.
    ROLLED for (uint i = warp; i < GATES; i += (ITEMS + LOADERS) / 32)
        if (LOCAL_INDEX % 32 == 0)
            set_gate_up(memory, GATE(i), i < LHS_BUFFERS ? LOADERS : i - 2 * LHS_BUFFERS < RHS_BUFFERS ? 1 : WARPS_M);
    PUBLISH_GATES;
}

// In a joined launch another kernel has the same local memory next, which NVIDIA allows only once the gates are gone.
#if NVIDIA && FUSED
#define LEAVE_GATES asm volatile("bar.arrive 0, %0;" :: "n"(ITEMS + LOADERS) : "memory")
INLINE void take_gates_down(__local uchar *memory, uint warp)
{
    asm volatile("bar.warp.sync 0xffffffff; bar.sync 0, %0;" :: "n"(ITEMS + LOADERS) : "memory");
    ROLLED for (uint i = warp % 4; i < GATES; i += 4)
        if (LOCAL_INDEX % 32 == 0)
            asm volatile("mbarrier.inval.shared::cta.b64 [%0];" :: "r"(SHARED(memory, GATE(i))) : "memory");
}
#endif

INLINE void finish_tile(__global OUT_TYPE *restrict out, ACC sums[FRAGS_M][FRAGS_N][4],
#if QUANTISED
                        int row_sums[FRAGS_M][4], Scaling scaling,
#endif
#if JOIN
                        __global Run *partial, __global int *arrived,
#endif
                        uint group, uint block_m, uint block_n, uint part, uint item, EPILOGUE)
{
    const uint lane = item % 32, warp_m = item / 32, warp_n = 0;
#if QUANTISED && !CENTRED
    #include "../mma/steps/subtract_zero_point.cl"
#endif
#if NARROW
    #include "../mma/steps/shift_and_add.cl"
#endif
    #include "../mma/steps/collect_runs.cl"
#if JOIN
    #include "steps/share_runs.cl"
#else
    #include "../mma/steps/write_runs.cl"
#endif
}

// The files in steps/ are parts of this one function, and share its variables.
WARPGROUP_KERNEL void gemm_wgmma(__global OUT_TYPE *restrict out,
#if JOIN
                                 __global Run *partial, __global int *arrived,
#endif
                                 __global const IN_TYPE *restrict lhs, __global const uchar *restrict rhs, EPILOGUE)
{
    __local uint4 pieces[LOCAL_BYTES / 16] __attribute__((aligned(128)));
    __local uchar *memory = (__local uchar *)pieces;
    const uint index = get_group_id(0), panel = index % PANELS, worker = index / PANELS, warp = warp_index(), warpgroup = warp / 4;
    const uint part = panel % SPLIT, block_n = panel / SPLIT % BLOCKS_N, group = panel / (SPLIT * BLOCKS_N);
    set_gates_up(memory, warp);
#if NVIDIA && FUSED
    #include "steps/load_early.cl"
#endif
    if (warpgroup == ITEMS / 128) {
        BECOME_LOADER;
#if NVIDIA && FUSED
        MARK("loads");
#endif
        #include "steps/load.cl"
#if NVIDIA && FUSED
        take_gates_down(memory, warp);
        MARK("has loaded");
#endif
        return;
    }
    BECOME_SUMMER;
#if NVIDIA && FUSED
    MARK("sums");
#endif
    const uint item = LOCAL_INDEX, lane = item % 32, warp_m = item / 32, warp_n = 0, warp_k = 0;
    Ring left = {0, 0}, right = {0, 0};
    if (STAGGER && warpgroup > 0)
        AWAIT_START(warpgroup);
    EACH_TILE {
        #include "../mma/steps/prefetch_residual.cl"
        #include "../mma/steps/start_sums.cl"
        #include "steps/reduce.cl"
#if NVIDIA && FUSED
        if (block_m + WORKERS >= BLOCKS_M)
            LEAVE_GATES;
#endif
        // Without `settled`, the compiler would keep the biases in registers from tile to tile.
        finish_tile(out, sums,
#if QUANTISED
                    row_sums, scaling,
#endif
#if JOIN
                    partial + (index / SPLIT * WARPS_M + warp) * (SPLIT * RUNS * 32), arrived + index / SPLIT * WARPS_M + warp,
#endif
#if READS_AHEAD
                    group, block_m, block_n, part, item, epilogue);
#else
                    group, block_m, block_n, part, settled(item), epilogue);
#endif
    }
#if NVIDIA && FUSED
    MARK("has summed");
#endif
}
