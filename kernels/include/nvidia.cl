// A word as two halves or four bytes, in NVIDIA's instructions. words.cl uses these.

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
