// hopper.cl for Intel's CPU runtime, on top of emulated_ptx.cl. It cannot let warps wait for one another. So the same
// work-items first do all the loading, which is recorded, and then the summing, for which each buffer is played back.
// Only a GPU shows a missing wait.

#define GROUP_PRODUCT(name, type, product)                                                      \
    __attribute__((noinline)) void name(type *sums, uint4 a, __local const uchar *memory, uint at, bool keep) \
    {                                                                                           \
        __local const uint *words = (__local const uint *)(memory + at) + WARP_LANE;            \
        ROLLED for (uint n = 0; n < FRAGS_N; n++) {                                             \
            for (uint i = 0; i < 4 && !keep; i++)                                               \
                sums[4 * n + i] = 0;                                                            \
            product(sums + 4 * n, a, (uint2)(words[64 * n], words[64 * n + 32]));               \
        }                                                                                       \
    }
GROUP_PRODUCT(wgmma_half, float, mma_half)
GROUP_PRODUCT(wgmma_bfloat, float, mma_bfloat)
GROUP_PRODUCT(wgmma_float, float, mma_float)
GROUP_PRODUCT(wgmma_uchar, int, mma_uchar)
GROUP_PRODUCT(wgmma_char, int, mma_char)

#define SETTLE_SUM(value) (void)(value)
#define warp_index() (LOCAL_INDEX / 32)
#define OPEN_PRODUCTS
#define CLOSE_PRODUCTS
#define AWAIT_PRODUCTS(pending)

#define WARPGROUP_KERNEL KERNEL
#define BECOME_LOADER
#define BECOME_SUMMER
#define LET_START(warpgroup)
#define AWAIT_START(warpgroup)
#define AWAIT_ALL_COPIES
#define WARP_BARRIER sub_group_barrier(CLK_GLOBAL_MEM_FENCE)
#define from_lane_zero(word) sub_group_broadcast(word, 0)
#define load_word(at) atomic_add(at, 0)
#define add_to_word atomic_add
#define swap_word atomic_cmpxchg
#define add_unordered atomic_add
#define TOGETHER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#define GROUPS (WORKERS * OUT_G * CEIL_DIV(OUT_C, BLOCK_N) * SPLIT)
#define PASSES CEIL_DIV(BLOCKS_M, WORKERS)
__global uchar chunks[GROUPS][PASSES * CHUNKS][LHS_BYTES], steps[GROUPS][PASSES * CHUNKS * CHUNK_STEPS][RHS_BYTES];

// A gate counts the fillings that were recorded and those played back, or else its arrivals.
#define COUNTS(number) ((__local uint *)(memory + LOCAL_BYTES - 8 - (number) * 8))
#define NUMBER(gate) ((LOCAL_BYTES - 8 - (gate)) / 8)
#define set_gate_up(memory, gate, arrivals)
#define PUBLISH_GATES \
    if (LOCAL_INDEX < GATES) \
        vstore2((uint2)(0), 0, COUNTS(LOCAL_INDEX)); \
    TOGETHER
#define arrive_if(wanted, memory, gate) (wanted) ? atomic_inc(COUNTS(NUMBER(gate))) : 0

INLINE void arrive_after_copies(__local uchar *memory, uint gate, bool stores)
{
    const uint buffer = NUMBER(gate), filling = COUNTS(buffer)[0] * LHS_BUFFERS + buffer;
    TOGETHER;
    for (uint i = LOCAL_INDEX; i < LHS_BYTES; i += ITEMS)
        chunks[get_group_id(0)][filling][i] = memory[RHS_BUFFERS * RHS_BYTES + buffer * LHS_BYTES + i];
    if (LOCAL_INDEX == 0)
        COUNTS(buffer)[0]++;
    TOGETHER;
}

INLINE void copy_block(__local uchar *memory, uint gate, uint at, __global const uchar *from, uint bytes)
{
    if (LOCAL_INDEX == 0) {
        const uint filling = COUNTS(NUMBER(gate))[0]++ * RHS_BUFFERS + at / RHS_BYTES;
        for (uint i = 0; i < bytes; i++)
            steps[get_group_id(0)][filling][i] = from[i];
    }
}

// A filling that was never made, or for which the buffer was not freed by every warp, spoils the result.
INLINE void play_back(__local uchar *memory, uint full, uint free, uint odd, uint at, uint bytes, __global const uchar *from)
{
    TOGETHER;
    const uint played = COUNTS(full)[1];
    const bool ready = played < COUNTS(full)[0] && (played == 0 || COUNTS(free)[0] == played * WARPS_M);
    TOGETHER;
    for (uint i = LOCAL_INDEX; i < bytes && played % 2 == odd; i += ITEMS)
        memory[at + i] = ready ? from[i] : 0xff;
    if (LOCAL_INDEX == 0 && played % 2 == odd)
        COUNTS(full)[1]++;
    TOGETHER;
}

INLINE void await_left_full(__local uchar *memory, uint buffer, uint odd)
{
    play_back(memory, buffer, LHS_BUFFERS + buffer, odd, RHS_BUFFERS * RHS_BYTES + buffer * LHS_BYTES, LHS_BYTES,
              chunks[get_group_id(0)][COUNTS(buffer)[1] * LHS_BUFFERS + buffer]);
}

INLINE void await_right_full(__local uchar *memory, uint buffer, uint odd)
{
    const uint full = 2 * LHS_BUFFERS + buffer;
    play_back(memory, full, full + RHS_BUFFERS, odd, buffer * RHS_BYTES, RHS_BYTES,
              steps[get_group_id(0)][COUNTS(full)[1] * RHS_BUFFERS + buffer]);
}

#define await_gate(memory, gate, odd)
