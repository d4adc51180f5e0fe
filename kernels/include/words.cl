// Moves halves and bytes as whole words, for compilers that would move them one at a time.
// nvidia.cl or mesa.cl packs and unpacks a word. TENSORS is in common.cl.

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
