// Hopper's instructions: products of a whole warpgroup, which is four warps, and copies of whole blocks.
//
// NVIDIA's OpenCL compiler targets sm_90, which lacks `wgmma`. So those instructions pass through it as comments,
// each behind a trap. The program's binary is PTX text, and the plan says how to edit it before it is built again.
//
// LATE            the trap and the start of the comment, which the edit removes
// PRODUCT_SHAPE   the rows and columns of one product, as PTX writes them
// EACH_SUM        EACH_SUM(f) is f(0), f(1) and so on, for the sums that a lane holds of one product
// PRODUCT_OPERANDS, KEEP_OPERAND  the operands of that instruction, numbered to follow those sums
// LOADER_REGISTERS, SUMMING_REGISTERS  what a work-item of each kind may use; with 0 for a loader, all have the same
// ITEMS (common.cl) counts the work-items that sum, and LOADERS (gather.cl) the others.
//
// The left operand and the sums are fragments as in ptx.cl, 16 rows for each warp. The right operand lies in
// local memory. For each 8 columns it has 128 bytes with the first piece of each, and then 128 with the second.

#define FLOAT_SUM(i) "+f"(sums[i])
#define INT_SUM(i) "+r"(sums[i])

// Starts a product, which is added to the sums if it is to `keep` them.
#define GROUP_PRODUCT(name, type, each, types, scales)                                                       \
    INLINE void name(type *sums, uint4 a, __local const uchar *memory, uint at, bool keep)                   \
    {                                                                                                        \
        const ulong right = upsample(256u >> 4, (128u >> 4 << 16) + (SHARED(memory, at) >> 4));              \
        asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " KEEP_OPERAND ", 0;\n"                           \
                     LATE "wgmma.mma_async.sync.aligned." PRODUCT_SHAPE types " " PRODUCT_OPERANDS ", keep" scales ";\n}" \
                     : EACH_SUM(each) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(right), "r"((uint)keep)); \
    }
#if QUANTISED
GROUP_PRODUCT(wgmma_uchar, int, INT_SUM, "k32.s32.u8.u8", "")
GROUP_PRODUCT(wgmma_char, int, INT_SUM, "k32.s32.s8.s8", "")
#define SETTLE_SUM(value) asm volatile("" : "+r"(value))
#else
GROUP_PRODUCT(wgmma_half, float, FLOAT_SUM, "k16.f32.f16.f16", ", 1, 1, 0")
GROUP_PRODUCT(wgmma_bfloat, float, FLOAT_SUM, "k16.f32.bf16.bf16", ", 1, 1, 0")
GROUP_PRODUCT(wgmma_float, float, FLOAT_SUM, "k8.f32.tf32.tf32", ", 1, 1")
#define SETTLE_SUM(value) asm volatile("" : "+f"(value))
#endif

// Products are awaited in batches, all but the `pending` latest. Their registers must rest until then.
#define OPEN_PRODUCTS asm volatile(LATE "wgmma.fence.sync.aligned;" ::: "memory")
#define CLOSE_PRODUCTS asm volatile(LATE "wgmma.commit_group.sync.aligned;" ::: "memory")
#define AWAIT_PRODUCTS(pending) asm volatile(LATE "wgmma.wait_group.sync.aligned %0;" :: "n"(pending) : "memory")

INLINE uint from_lane_zero(uint word)
{
    asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, 0xffffffff;" : "+r"(word));
    return word;
}

// The warp's number, in a way that tells the compiler that all its lanes have the same.
INLINE uint warp_index(void) { return from_lane_zero(LOCAL_INDEX / 32); }

#define WARPGROUP_KERNEL __kernel __attribute__((reqd_work_group_size(ITEMS + LOADERS, 1, 1)))
#if LOADER_REGISTERS
#define BECOME_LOADER asm volatile(LATE "setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(LOADER_REGISTERS))
#define BECOME_SUMMER asm volatile(LATE "setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(SUMMING_REGISTERS))
#else
#define BECOME_LOADER
#define BECOME_SUMMER
#endif
#define LET_START(warpgroup) asm volatile("bar.arrive %0, 256;" :: "r"(warpgroup) : "memory")
#define AWAIT_START(warpgroup) asm volatile("bar.sync %0, 256;" :: "r"(warpgroup) : "memory")

// A gate is an `mbarrier`, of 8 bytes. It opens each time that its count of arrivals is reached.
INLINE void set_gate_up(__local uchar *memory, uint gate, uint arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(SHARED(memory, gate)), "r"(arrivals) : "memory");
}
#define PUBLISH_GATES asm volatile("fence.mbarrier_init.release.cluster; bar.sync 0;" ::: "memory")

// Waits for an opening with an even or an odd number. A new gate has just had an odd one.
INLINE void await_gate(__local uchar *memory, uint gate, uint odd)
{
    asm volatile("{ .reg .pred open;\nagain: mbarrier.try_wait.parity.shared::cta.b64 open, [%0], %1;\n@!open bra again;\n}"
                 :: "r"(SHARED(memory, gate)), "r"(odd) : "memory");
}

INLINE void arrive_if(bool wanted, __local uchar *memory, uint gate)
{
    asm volatile("{ .reg .pred wanted; setp.ne.b32 wanted, %1, 0; @wanted mbarrier.arrive.shared::cta.b64 _, [%0]; }"
                 :: "r"(SHARED(memory, gate)), "r"((uint)wanted) : "memory");
}

// One arrival, once this work-item's copies (ptx.cl) have ended. It covers ordinary stores too, if there were any.
INLINE void arrive_after_copies(__local uchar *memory, uint gate, bool stores)
{
    if (stores)
        asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0]; mbarrier.arrive.shared::cta.b64 _, [%0];"
                     :: "r"(SHARED(memory, gate)) : "memory");
    else
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(SHARED(memory, gate)) : "memory");
}
#define AWAIT_ALL_COPIES asm volatile("cp.async.wait_all;" ::: "memory")

// Starts to copy a block to `at`. That counts as one arrival when it has ended.
INLINE void copy_block(__local uchar *memory, uint gate, uint at, __global const uchar *from, uint bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %3;\n"
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], %3, [%0];"
                 :: "r"(SHARED(memory, gate)), "r"(SHARED(memory, at)), "l"(from), "r"(bytes) : "memory");
}

// What meeting.cl needs. One lane's atomics order the loads and stores of its whole warp, given WARP_BARRIER.
#define WARP_BARRIER asm volatile("bar.warp.sync 0xffffffff;" ::: "memory")

INLINE uint load_word(__global uint *at)
{
    uint word;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(at) : "memory");
    return word;
}

// These two return the word as it was.
INLINE uint add_to_word(__global uint *at, uint term)
{
    asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], %0;" : "+r"(term) : "l"(at) : "memory");
    return term;
}

INLINE uint swap_word(__global uint *at, uint expected, uint word)
{
    asm volatile("atom.acq_rel.gpu.global.cas.b32 %0, [%1], %2, %0;" : "+r"(word) : "l"(at), "r"(expected) : "memory");
    return word;
}

INLINE void add_unordered(__global uint *at, uint term)
{
    asm volatile("red.relaxed.gpu.global.add.u32 [%0], %1;" :: "l"(at), "r"(term) : "memory");
}
