// NVIDIA's matrix and copy instructions, from compute capability 8.0 on. All 32 lanes of a warp must call
// `load_fragment` and the products together. `at` is a byte offset into `memory`.
//
// A fragment is 16 rows of the left matrix, 32 bytes deep. Lane 4g + t holds word t of rows g and g + 8,
// then word 4 + t of the same rows. Of 8 columns of the right matrix it holds words t and 4 + t of column
// g, and of the sums, columns 2t and 2t + 1 of row g, then of row g + 8.
//
// QUANTISED is in common.cl.

#define SHARED(memory, at) ((uint)(memory) + (at))

// Lane i names the first 16 bytes of row i, and lane 16 + i the second.
INLINE uint4 load_fragment(__local const uchar *memory, uint at)
{
    uint x, y, z, w;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(SHARED(memory, at)));
    return (uint4)(x, y, z, w);
}

#define PRODUCT(name, type, code, shape)                                                                   \
    INLINE void name(type *sums, uint4 a, uint2 b)                                                         \
    {                                                                                                      \
        asm volatile("mma.sync.aligned." shape " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                     : "+" code(sums[0]), "+" code(sums[1]), "+" code(sums[2]), "+" code(sums[3])          \
                     : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));                        \
    }
PRODUCT(mma_half, float, "f", "m16n8k16.row.col.f32.f16.f16.f32")
PRODUCT(mma_bfloat, float, "f", "m16n8k16.row.col.f32.bf16.bf16.f32")
PRODUCT(mma_float, float, "f", "m16n8k8.row.col.f32.tf32.tf32.f32")  // ignores the 13 lowest bits
PRODUCT(mma_uchar, int, "r", "m16n8k32.row.col.s32.u8.u8.s32")
PRODUCT(mma_char, int, "r", "m16n8k32.row.col.s32.s8.s8.s32")

INLINE uint bfloat_word(float low, float high)
{
    uint word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}

// The compiler would put a plain addition off, and spill the terms that pile up meanwhile.
INLINE float add_now(float sum, float term)
{
    asm volatile("add.f32 %0, %0, %1;" : "+f"(sum) : "f"(term));
    return sum;
}

// The compiler must compute a settled value before this point, and may assume nothing of it afterwards.
INLINE uint settled(uint word)
{
    asm volatile("" : "+r"(word));
    return word;
}

// Words that the launch does not write, so that the compiler may read them early, and once for all uses.
INLINE int4 constant_words(__global const int *from)
{
    int x, y, z, w;
    asm("ld.global.nc.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(from));
    return (int4)(x, y, z, w);
}

// The upper 32 bits of a * b plus a 64-bit addend.
INLINE int upper_word(int a, int b, uint low, int high)
{
    int word;
    asm("{ .reg .b32 low; mad.lo.cc.s32 low, %1, %2, %3; madc.hi.s32 %0, %1, %2, %4; }"
        : "=r"(word) : "r"(a), "r"(b), "r"(low), "r"(high));
    return word;
}

// `bits` with the top bit of `sign`, in one instruction.
INLINE uint with_sign(uint bits, int sign)
{
    asm("lop3.b32 %0, %0, %1, 0x80000000, 0xf8;" : "+r"(bits) : "r"(sign));
    return bits;
}

#define SATURATE(name, type)                                                                         \
    INLINE uint name(int4 values)                                                                    \
    {                                                                                                \
        uint upper, word;                                                                            \
        asm("cvt.pack.sat." type ".s32.b32 %0, %1, %2, 0;" : "=r"(upper) : "r"(values.w), "r"(values.z)); \
        asm("cvt.pack.sat." type ".s32.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(values.y), "r"(values.x), "r"(upper)); \
        return word;                                                                                 \
    }
SATURATE(saturated_uchar, "u8")
SATURATE(saturated_char, "s8")

INLINE int from_lane(int value, uint flipped_bits)
{
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(value) : "r"(flipped_bits));
    return value;
}

INLINE int from_later_lane(int value, uint lanes)
{
    asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(value) : "r"(LOCAL_INDEX + lanes));
    return value;
}

// Starts a copy to local memory, of zeros unless it is `wanted`; then `from` is not read.
// Only 16 bytes can bypass the L1 cache.
#define COPY(name, cache, bytes)                                                                        \
    INLINE void name(__local uchar *memory, uint at, __global const void *from, bool wanted)            \
    {                                                                                                   \
        asm volatile("{ .reg .pred zeros; setp.eq.b32 zeros, %2, 0;"                                    \
                     "cp.async." cache ".shared.global [%0], [%1], " #bytes ", zeros; }"                \
                     :: "r"(SHARED(memory, at)), "l"(from), "r"((uint)wanted));                         \
    }
COPY(copy_4, "ca", 4)
COPY(copy_8, "ca", 8)
COPY(copy_16, "ca", 16)
COPY(copy_uncached, "cg", 16)

// Copies are awaited in the batches that this closes, all but the `pending` latest.
#define CLOSE_COPIES asm volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_COPIES(pending) asm volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory")

#define PREFETCH(from) asm volatile("prefetch.global.L2 [%0];" :: "l"(from))
// The compiler may not put this value off.
#if QUANTISED
#define COMPUTE_NOW(value) asm volatile("" : "+r"(value))
#else
#define COMPUTE_NOW(value) asm volatile("" : "+f"(value))
#endif
