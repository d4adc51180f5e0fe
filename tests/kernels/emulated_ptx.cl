// ptx.cl for Intel's CPU runtime, from the fragment layouts in NVIDIA's PTX manual. A sub-group is a warp.
// Copies finish at once, so only a GPU shows a missing wait.

#undef KERNEL
#define KERNEL __kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) __attribute__((intel_reqd_sub_group_size(32)))
#define WARP_LANE get_sub_group_local_id()

INLINE uint4 load_fragment(__local const uchar *memory, uint at)
{
    uint words[4];
    for (uint i = 0; i < 4; i++) {
        const uint row = intel_sub_group_shuffle(at, 8 * i + WARP_LANE / 4);
        words[i] = row % 16 ? 0x7fc07fc0 : ((__local const uint *)(memory + row))[WARP_LANE % 4];
    }
    return vload4(0, words);
}

INLINE float halves(uint a, uint b) { return dot(vload_half2(0, (half *)&a), vload_half2(0, (half *)&b)); }
INLINE float bfloats(uint a, uint b)
{
    return as_float(a << 16) * as_float(b << 16) + as_float(a & 0xffff0000) * as_float(b & 0xffff0000);
}
INLINE float floats(uint a, uint b) { return as_float(a & 0xffffe000) * as_float(b & 0xffffe000); }
INLINE int total(int4 v) { return v.x + v.y + v.z + v.w; }
INLINE int uchars(uint a, uint b) { return total(convert_int4(as_uchar4(a)) * convert_int4(as_uchar4(b))); }
INLINE int chars(uint a, uint b) { return total(convert_int4(as_char4(a)) * convert_int4(as_char4(b))); }

#define PRODUCT(name, type, times)                                                          \
    INLINE void name(type *sums, uint4 a, uint2 b)                                          \
    {                                                                                       \
        ROLLED for (uint k = 0; k < 8; k++) {                                               \
            const uint row = WARP_LANE / 4 * 4 + k % 4, column = WARP_LANE % 4 * 8 + k % 4; \
            const uint upper = intel_sub_group_shuffle(k < 4 ? a.x : a.z, row);             \
            const uint lower = intel_sub_group_shuffle(k < 4 ? a.y : a.w, row);             \
            const uint even = intel_sub_group_shuffle(k < 4 ? b.x : b.y, column);           \
            const uint odd = intel_sub_group_shuffle(k < 4 ? b.x : b.y, column + 4);        \
            sums[0] += times(upper, even);                                                  \
            sums[1] += times(upper, odd);                                                   \
            sums[2] += times(lower, even);                                                  \
            sums[3] += times(lower, odd);                                                   \
        }                                                                                   \
    }
PRODUCT(mma_half, float, halves)
PRODUCT(mma_bfloat, float, bfloats)
PRODUCT(mma_float, float, floats)
PRODUCT(mma_uchar, int, uchars)
PRODUCT(mma_char, int, chars)

INLINE uint bfloat_word(float low, float high)
{
    return (as_uint(low) + 0x8000) >> 16 | (as_uint(high) + 0x8000) & 0xffff0000;
}

INLINE float add_now(float sum, float term) { return sum + term; }
INLINE int upper_word(int a, int b, uint low, int high) { return ((long)a * b + upsample(high, low)) >> 32; }
INLINE uint with_sign(uint bits, int sign) { return bits | sign & 0x80000000; }
INLINE uint saturated_uchar(int4 values) { return as_uint(convert_uchar4_sat(values)); }
INLINE uint saturated_char(int4 values) { return as_uint(convert_char4_sat(values)); }
INLINE int from_lane(int value, uint flipped_bits) { return intel_sub_group_shuffle_xor(value, flipped_bits); }
INLINE int from_later_lane(int value, uint lanes) { return intel_sub_group_shuffle(value, (WARP_LANE + lanes) % 32); }

// A misaligned copy, which faults on the GPU, spoils the result here.
#define COPY(name, bytes)                                                                    \
    INLINE void name(__local uchar *memory, uint at, __global const void *from, bool wanted) \
    {                                                                                        \
        const bool aligned = (at | (size_t)from) % bytes == 0 && at + bytes <= LOCAL_BYTES;  \
        ROLLED for (uint i = 0; i < bytes / 4; i++)                                          \
            ((__local uint *)(memory + at))[i] = !aligned ? ~0 : wanted ? ((__global const uint *)from)[i] : 0; \
    }
COPY(copy_4, 4)
COPY(copy_8, 8)
COPY(copy_16, 16)
COPY(copy_uncached, 16)

#define constant_words(from) GLOBAL_VEC(int, 4, from)
#define settled(word) (word)
#define CLOSE_COPIES
#define AWAIT_COPIES(pending)
#define PREFETCH(from) (void)(from)
#define COMPUTE_NOW(value) (void)(value)
