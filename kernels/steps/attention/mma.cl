// Attention on NVIDIA's matrix units, for halves. Scores stay in registers, as the left side of the second product.
//
// WARPS      of a work-group, which have queries of their own and share the keys and values in local memory
// PARTS      times as many warps take turns with the tiles of keys, and add up their results at the end
// FRAGMENTS  of 16 queries that a warp has
// TILE       keys; a multiple of 16. A stage has a tile for each part, and the next is copied while one is used.
// SCALE      a positive factor of the scores that `score` has left out
// OUT_WIDTH  neighbouring outputs that are stored at once
// LOCAL_BYTES  of the stages, or of the results
// The other macros are in layout.cl, operands.cl and common.cl, and ptx.cl says how the lanes hold a fragment.

#define GROUP_QUERIES (WARPS * FRAGMENTS * 16)
#define GROUPS CEIL_DIV(QUERIES, GROUP_QUERIES)  // of one batch

// Rows past the last key, and columns past the depth, become zeros.
INLINE void copy_tile(__local uchar *memory, uint to, __global const half *rows, uint start, uint pitch, uint depth)
{
    const uint pieces = 2 * CEIL_DIV(depth, 16), at_once = ITEMS / pieces;
    const uint own = LOCAL_INDEX / pieces, column = LOCAL_INDEX % pieces * 8;
    __global const half *from = rows + ((start + own) * pitch + column);
    UNROLL for (uint row = 0; row < STAGE; row += at_once) {
        const bool inside = start + own + row < KEYS && (depth % 16 == 0 || column < depth);
        if ((ITEMS % pieces == 0 || own < at_once) && (row + at_once <= STAGE || own + row < STAGE))
            copy_uncached(memory, to + (at_once % 8 ? piece_at(own + row, column / 8) : piece_at(own, column / 8) + row * 128),
                          inside ? from + row * pitch : rows, inside);
    }
}

INLINE float of_neighbour(float value, uint flipped_bits) { return as_float(from_lane(as_int(value), flipped_bits)); }

KERNEL void attention(__global OUT_TYPE *restrict out, TENSORS)
{
    __local uchar bytes[LOCAL_BYTES] __attribute__((aligned(128)));
    __local uchar *memory = aligned_memory(bytes);
    const uint lane = LOCAL_INDEX % 32, batch = GROUP_INDEX / GROUPS, pair = lane % 4 * 2;
    const uint warp = PARTS > 1 ? LOCAL_INDEX / 32 % WARPS : LOCAL_INDEX / 32, part = PARTS > 1 ? LOCAL_INDEX / 32 / WARPS : 0;
    const uint group_first = GROUP_INDEX % GROUPS * GROUP_QUERIES, first = group_first + warp * FRAGMENTS * 16;
    __global const half *query_rows = QUERY_START(batch), *key_rows = KEY_START(batch), *value_rows = VALUE_START(batch);
#define COPY_STAGE(start)                                                                            \
    {                                                                                                \
        const uint to = (start) / STAGE % 2 * STAGE_BYTES;                                           \
        copy_tile(memory, to, key_rows, start, KEY_PITCH, DEPTH);                                    \
        copy_tile(memory, to + VALUES_AT, value_rows, start, VALUE_PITCH, VALUE_DEPTH);              \
        CLOSE_COPIES;                                                                                \
    }
// A lane has the rows `low` and 8 later of each fragment.
#define QUERY(fragment, low) (first + 16 * (fragment) + 8 * (low) + lane / 4)
    COPY_STAGE(0)

    uint4 queries[FRAGMENTS][DEEP];
    // The last block of outputs takes ones for its values, and so adds up the weights.
    float outputs[FRAGMENTS][2 * WIDE + 1][4], largest[FRAGMENTS][2];
    UNROLL for (uint f = 0; f < FRAGMENTS; f++) {
        UNROLL for (uint d = 0; d < DEEP; d++) {
            uint words[4];
            UNROLL for (uint i = 0; i < 4; i++) {
                const uint column = 16 * d + i / 2 * 8, query = MIN(QUERY(f, i % 2), QUERIES - 1u);
                words[i] = column < DEPTH ? *(__global const uint *)(query_rows + query * QUERY_PITCH + column + pair) : 0;
            }
            queries[f][d] = (uint4)(words[0], words[1], words[2], words[3]);
        }
        UNROLL for (uint i = 0; i < 8 * WIDE + 4; i++)
            outputs[f][i / 4][i % 4] = 0.0f;
        largest[f][0] = largest[f][1] = -INFINITY;
    }

    ROLLED for (uint staged = 0; staged < KEYS; staged += STAGE) {
        AWAIT_COPIES(0);
        PUBLISH_COPIES;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (staged + STAGE < KEYS)
            COPY_STAGE(staged + STAGE)
        const uint start = staged + part * TILE;
        if (first - warp % SHARING_WARPS * 16 >= QUERIES || start >= KEYS)
            continue;
        const uint tile_at = staged / STAGE % 2 * STAGE_BYTES + part * TILE * 128;
        float scores[FRAGMENTS][TILE / 8][4];
        multiply_keys(scores, queries, memory, tile_at);
#define SCORE(i) scores[r / 2][(i) / 2][r % 2 * 2 + (i) % 2]
#define KEY(i) (start + (i) / 2 * 8 + pair + (i) % 2)
#define INSIDE(i) (KEYS % TILE == 0 || (i) / 2 * 8 + 8 <= KEYS % TILE || KEY(i) < KEYS)
#define EACH_SCORE UNROLL for (uint r = 0; r < 2 * FRAGMENTS; r++) UNROLL for (uint i = 0; i < TILE / 4; i++)
        EACH_SCORE
            SCORE(i) = score(SCORE(i), ROW(batch, MIN(QUERY(r / 2, r % 2), QUERIES - 1u)), INSIDE(i) ? KEY(i) : 0, tensors);
        if (start + TILE > KEYS)
            EACH_SCORE
                SCORE(i) = INSIDE(i) ? SCORE(i) : -INFINITY;
        UNROLL for (uint r = 0; r < 2 * FRAGMENTS; r++) {
            const uint f = r / 2, low = r % 2;
            float now = largest[f][low];
            UNROLL for (uint i = 0; i < TILE / 4; i += 2)
                now = fmax(now, fmax(SCORE(i), SCORE(i + 1)));
            now = fmax(now, of_neighbour(now, 1));
            now = fmax(now, of_neighbour(now, 2));
            const float base = now == -INFINITY ? 0.0f : now, fading = quick_exp(largest[f][low] - base);
            UNROLL for (uint i = 0; i < TILE / 4; i++)
                SCORE(i) = quick_exp(SCORE(i) - base);
            largest[f][low] = now;
            if (STAGE < KEYS)
                UNROLL for (uint i = 0; i < 4 * WIDE + 2; i++)
                    outputs[f][i / 2][2 * low + i % 2] *= fading;
        }
        uint4 weights[FRAGMENTS][TILE / 16];
#define WORD(block, i) two_halves(scores[f][2 * k + block][i], scores[f][2 * k + block][i + 1])
        UNROLL for (uint f = 0; f < FRAGMENTS; f++)
            UNROLL for (uint k = 0; k < TILE / 16; k++) {
                weights[f][k] = (uint4)(WORD(0, 0), WORD(0, 2), WORD(1, 0), WORD(1, 2));
                mma_half(outputs[f][2 * WIDE], weights[f][k], (uint2)(two_halves(1.0f, 1.0f)));
            }
        add_values(outputs, weights, memory, tile_at + VALUES_AT);
    }
    #include "write_rows.cl"
}
