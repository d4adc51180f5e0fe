// The two products of a tile of keys, which each warp makes on its own. `at` is the tile's place in local memory.
//
// The macros are in mma.cl, layout.cl and common.cl.

#define SHARING_WARPS 1  // that must make a product together
#define PUBLISH_COPIES
#define aligned_memory(memory) (memory)
#define FRAGMENT_AT(k, d) (at + 16 * 128 * (k) + piece_at(LOCAL_INDEX % 16, 2 * (d) + LOCAL_INDEX / 16 % 2))

INLINE void multiply_keys(float scores[FRAGMENTS][TILE / 8][4], uint4 queries[FRAGMENTS][DEEP], __local const uchar *memory, uint at)
{
    UNROLL for (uint k = 0; k < TILE / 16; k++) {
        UNROLL for (uint i = 0; i < 8 * FRAGMENTS; i++)
            scores[i / 8][2 * k + i / 4 % 2][i % 4] = 0.0f;
        UNROLL for (uint d = 0; d < DEEP; d++) {
            const uint4 keys = load_fragment(memory, FRAGMENT_AT(k, d));
            UNROLL for (uint f = 0; f < FRAGMENTS; f++) {
                mma_half(scores[f][2 * k], queries[f][d], keys.xz);
                mma_half(scores[f][2 * k + 1], queries[f][d], keys.yw);
            }
        }
    }
}

INLINE void add_values(float outputs[FRAGMENTS][2 * WIDE + 1][4], uint4 weights[FRAGMENTS][TILE / 16], __local const uchar *memory, uint at)
{
    UNROLL for (uint k = 0; k < TILE / 16; k++)
        UNROLL for (uint w = 0; w < WIDE; w++) {
            const uint4 values = load_transposed(memory, FRAGMENT_AT(k, w));
            UNROLL for (uint f = 0; f < FRAGMENTS; f++) {
                mma_half(outputs[f][2 * w], weights[f][k], values.xy);
                mma_half(outputs[f][2 * w + 1], weights[f][k], values.zw);
            }
        }
}
