// As warp_products.cl, with Hopper's `wgmma`. Four warps then read local memory once, where each would read it itself.
//
// LATE, KEYS_*, VALUES_*  as LATE and the macros of an instruction in matmul/wgmma/hopper.cl, for each of the products
// The other macros are in mma.cl, layout.cl, operands.cl and common.cl.

#define SHARING_WARPS 4
#define PUBLISH_COPIES asm volatile("fence.proxy.async.shared::cta;" ::: "memory")
#define aligned_memory(memory) ((memory) + -(uint)(memory) % 1024)  // the swizzle goes by the address

#define SUM(i) "+f"(sums[i])
// The descriptor names the swizzle, and the bytes from eight rows to the next and from one line of a row to the next.
#define START_PRODUCT(of, transposed, a, from, keep)                                                                    \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " of##_KEEP_OPERAND ", 0;\n" LATE "wgmma.mma_async.sync.aligned." \
                 of##_PRODUCT_SHAPE "k16.f32.f16.f16 " of##_PRODUCT_OPERANDS ", keep, 1, 1, " #transposed ";\n}"        \
                 : of##_EACH_SUM(SUM) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w),                                         \
                   "l"(upsample(1u << 30 | 1024 >> 4, (LINES_BYTES >> 4 << 16) + (SHARED(memory, from) >> 4))), "r"((uint)(keep)))
#define OPEN_PRODUCTS(of) asm volatile(LATE "wgmma.fence.sync.aligned;" : of##_EACH_SUM(SUM) :: "memory")
#define END_PRODUCTS(of) \
    asm volatile(LATE "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : of##_EACH_SUM(SUM) :: "memory")
// NVIDIA's compiler would not unroll a loop of these products.
#define FOUR(DO, count, first) \
    if (first < count) DO(first); if (first + 1 < count) DO(first + 1); if (first + 2 < count) DO(first + 2); if (first + 3 < count) DO(first + 3);
#define UP_TO_SIXTEEN(DO, count) FOUR(DO, count, 0) FOUR(DO, count, 4) FOUR(DO, count, 8) FOUR(DO, count, 12)

INLINE void multiply_keys(float scores[1][TILE / 8][4], uint4 queries[1][DEEP], __local const uchar *memory, uint at)
{
    float *sums = scores[0][0];
    OPEN_PRODUCTS(KEYS);
#define OF_KEYS(d) START_PRODUCT(KEYS, 0, queries[0][d], at + piece_at(0, 2 * (d)), (d) > 0)
    UP_TO_SIXTEEN(OF_KEYS, DEEP)
    END_PRODUCTS(KEYS);
}

INLINE void add_values(float outputs[1][2 * WIDE + 1][4], uint4 weights[1][TILE / 16], __local const uchar *memory, uint at)
{
    float *sums = outputs[0][0];
    OPEN_PRODUCTS(VALUES);
#define OF_VALUES(k) START_PRODUCT(VALUES, 1, weights[0][k], at + piece_at(16 * (k), 0), true)
    UP_TO_SIXTEEN(OF_VALUES, TILE / 16)
    END_PRODUCTS(VALUES);
}
