// A word as two halves or four bytes, in NVIDIA's instructions. words.cl and a model's formulas use these.
// ACQUIRING and TENSORS are in common.cl.

INLINE float2 read_word(uint word)
{
    float low, high;
    asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(low), "=f"(high) : "r"(word));
    return (float2)(low, high);
}

INLINE uint half_word(float2 pair)
{
    uint word;
    asm("{ .reg .f16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high}; }"
        : "=r"(word) : "f"(pair.x), "f"(pair.y));
    return word;
}

INLINE uint byte_word(int4 bytes)
{
    uint word;
    asm("{ .reg .b32 low, high; prmt.b32 low, %1, %2, 0x40; prmt.b32 high, %3, %4, 0x40; prmt.b32 %0, low, high, 0x5410; }"
        : "=r"(word) : "r"(bytes.x), "r"(bytes.y), "r"(bytes.z), "r"(bytes.w));
    return word;
}

#if ACQUIRING && defined(TENSORS)
// Floats that are whole numbers, as the nearest bytes. The assembler makes two instructions of these six.
INLINE uint saturated_word(float4 values)
{
    uint word;
    asm("{ .reg .b32 x, y, z, w; cvt.rni.s32.f32 x, %1; cvt.rni.s32.f32 y, %2; cvt.rni.s32.f32 z, %3; cvt.rni.s32.f32 w, %4;"
        "cvt.pack.sat.s8.s32.b32 z, w, z, 0; cvt.pack.sat.s8.s32.b32 %0, y, x, z; }"
        : "=r"(word) : "f"(values.x), "f"(values.y), "f"(values.z), "f"(values.w));
    return word;
}
INLINE char4 saturated_char4(float4 values) { return as_char4(saturated_word(values)); }
INLINE char8 saturated_char8(float8 values) { return as_char8((uint2)(saturated_word(values.lo), saturated_word(values.hi))); }

// Makes NaN of a word's infinite halves. `largest` takes their sizes, and passes over what was NaN before.
INLINE uint guarded_word(float2 pair, uint *largest)
{
    uint word = half_word(pair);
    asm("{ .reg .b32 size, zero; abs.f16x2 size, %0; max.f16x2 %1, %1, size; mov.b32 zero, 0; fma.rn.f16x2 %0, %0, zero, %0; }"
        : "+r"(word), "+r"(*largest));
    return word;
}

// These store halves, and say whether any was too large. They take far fewer instructions than a test of each float.
#define OVERFLOWED(largest) (((largest) + 0x04000400 & 0x80008000) != 0)
INLINE bool store_guarded4(__global half *to, float4 values)
{
    uint largest = 0;
    const uint x = guarded_word(values.lo, &largest), y = guarded_word(values.hi, &largest);
    *(__global uint2 *)to = (uint2)(x, y);
    return OVERFLOWED(largest);
}
INLINE bool store_guarded8(__global half *to, float8 values)
{
    uint largest = 0;
    const uint x = guarded_word(values.s01, &largest), y = guarded_word(values.s23, &largest);
    const uint z = guarded_word(values.s45, &largest), w = guarded_word(values.s67, &largest);
    *(__global uint4 *)to = (uint4)(x, y, z, w);
    return OVERFLOWED(largest);
}

// The polynomial is fitted so that this is within 7e-7. That would not do for erf itself, which can be tiny.
INLINE float erf_plus_one(float x)
{
    const float a = fabs(x);
    float tail = a * ((((-2.94415861e-3f * a + 2.9590045e-2f) * a - 0.148665632f) * a - 0.918509363f) * a - 1.62788901f);
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(tail));
    return x < 0.0f ? tail : 2.0f - tail;
}
#endif
