// A word as two halves or four bytes, for Mesa, which may have no half type. words.cl uses these.

INLINE float from_half(ushort bits) { return vload_half(0, (half *)&bits); }

INLINE uint to_half(float value)
{
    ushort bits;
    vstore_half(value, 0, (half *)&bits);
    return bits;
}

INLINE float2 read_word(uint word) { return (float2)(from_half(word), from_half(word >> 16)); }
INLINE uint half_word(float2 pair) { return to_half(pair.x) | to_half(pair.y) << 16; }
INLINE uint byte_word(int4 bytes) { return bytes.x & 255 | (bytes.y & 255) << 8 | (bytes.z & 255) << 16 | (uint)bytes.w << 24; }

// Mesa would read four shorts as two pairs.
INLINE int4 read_shorts(int2 words) { return (int4)((short)words.x, words.x >> 16, (short)words.y, words.y >> 16); }
#undef READ_short
#define READ_short(n, p) PASTE(READ_short, n)(p)
#define READ_short1(p) (int)*(p)
#define READ_short2(p) convert_int2(GLOBAL_VEC(short, 2, p))
#define READ_short4(p) read_shorts(GLOBAL_VEC(int, 2, p))
