// NVIDIA's compiler moves halves, and bytes beyond four, one at a time. These move them as words.
// TENSORS is in common.cl.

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

INLINE float4 read_words(uint2 words) { return (float4)(read_word(words.x), read_word(words.y)); }
INLINE uint2 half_words(float4 values) { return (uint2)(half_word(values.lo), half_word(values.hi)); }
INLINE uint4 more_half_words(float8 values) { return (uint4)(half_words(values.lo), half_words(values.hi)); }
INLINE uint2 byte_words(int8 bytes) { return (uint2)(byte_word(bytes.lo), byte_word(bytes.hi)); }

#undef READ_half
#undef WRITE_half
#undef WRITE_uchar
#undef WRITE_char
#define READ_half(n, p) PASTE(READ_half, n)(p)
#define READ_half1(p) vload_half(0, p)
#define READ_half2(p) read_word(*(__global const uint *)(p))
#define READ_half4(p) read_words(GLOBAL_VEC(uint, 2, p))
#ifdef TENSORS  // only the formulas of a whole model read so many at once
INLINE float8 read_more_words(uint4 words) { return (float8)(read_words(words.lo), read_words(words.hi)); }
#define READ_half8(p) read_more_words(GLOBAL_VEC(uint, 4, p))
#endif
#define WRITE_half(n, p, value) PASTE(WRITE_half, n)(p, value)
#define WRITE_half1(p, value) vstore_half(value, 0, p)
#define WRITE_half2(p, value) *(__global uint *)(p) = half_word(value)
#define WRITE_half4(p, value) GLOBAL_VEC(uint, 2, p) = half_words(value)
#define WRITE_half8(p, value) GLOBAL_VEC(uint, 4, p) = more_half_words(value)
#define WRITE_uchar(n, p, value) PASTE(WRITE_byte, n)(p, value)
#define WRITE_char(n, p, value) PASTE(WRITE_byte, n)(p, value)
#define WRITE_byte1(p, value) *(p) = (value)
#define WRITE_byte2(p, value) GLOBAL_VEC(uchar, 2, p) = convert_uchar2(value)
#define WRITE_byte4(p, value) *(__global uint *)(p) = byte_word(value)
#define WRITE_byte8(p, value) GLOBAL_VEC(uint, 2, p) = byte_words(value)
