// Attention on NVIDIA's matrix units, for halves. Scores stay in registers, as the left side of the second product.
//
// WARPS      of a work-group, which have queries of their own and share the keys and values in local memory
// PARTS      times as many warps take turns with the tiles of keys, and add up their results at the end
// FRAGMENTS  of 16 queries that a warp has
// TILE       keys; a multiple of 16. A stage has a tile for each part, and the next is copied while one is used.
// OUT_WIDTH  neighbouring outputs that are stored at once: 1 or 2
// LOCAL_BYTES  of the stages, or of the parts' results
// The other macros are in operands.cl and common.cl, and ptx.cl says how the lanes hold a fragment.

#define DEEP CEIL_DIV(DEPTH, 16)
#define WIDE CEIL_DIV(VALUE_DEPTH, 16)
// Sixteen more bytes to a row put the eight rows of a block into different banks.
#define KEY_BYTES (32 * DEEP + 16)
#define VALUE_BYTES (32 * WIDE + 16)
#define STAGE (PARTS * TILE)
#define STAGE_BYTES (STAGE * (KEY_BYTES + VALUE_BYTES))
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
            copy_uncached(memory, to + (own + row) * (pieces + 1) * 16 + 2 * column,
                          inside ? from + row * pitch : rows, inside);
    }
}

INLINE float of_neighbour(float value, uint flipped_bits) { return as_float(from_lane(as_int(value), flipped_bits)); }

KERNEL void attention(__global OUT_TYPE *restrict out, TENSORS)
{
    __local uchar memory[LOCAL_BYTES] __attribute__((aligned(16)));
    const uint lane = LOCAL_INDEX % 32, batch = GROUP_INDEX / GROUPS, pair = lane % 4 * 2;
    const uint warp = PARTS > 1 ? LOCAL_INDEX / 32 % WARPS : LOCAL_INDEX / 32, part = PARTS > 1 ? LOCAL_INDEX / 32 / WARPS : 0;
    const uint first = GROUP_INDEX % GROUPS * GROUP_QUERIES + warp * FRAGMENTS * 16;
    __global const half *query_rows = QUERY_START(batch), *key_rows = KEY_START(batch), *value_rows = VALUE_START(batch);
#define COPY_STAGE(start)                                                                            \
    {                                                                                                \
        const uint to = (start) / STAGE % 2 * STAGE_BYTES;                                           \
        copy_tile(memory, to, key_rows, start, KEY_PITCH, DEPTH);                                    \
        copy_tile(memory, to + STAGE * KEY_BYTES, value_rows, start, VALUE_PITCH, VALUE_DEPTH);      \
        CLOSE_COPIES;                                                                                \
    }
// A lane has the rows `low` and 8 later of each fragment.
#define QUERY(fragment, low) (first + 16 * (fragment) + 8 * (low) + lane / 4)
    COPY_STAGE(0)

    uint4 queries[FRAGMENTS][DEEP];
    float outputs[FRAGMENTS][2 * WIDE][4], largest[FRAGMENTS][2], total[FRAGMENTS][2];
    UNROLL for (uint f = 0; f < FRAGMENTS; f++) {
        UNROLL for (uint d = 0; d < DEEP; d++) {
            uint words[4];
            UNROLL for (uint i = 0; i < 4; i++) {
                const uint column = 16 * d + i / 2 * 8, query = MIN(QUERY(f, i % 2), QUERIES - 1u);
                words[i] = column < DEPTH ? *(__global const uint *)(query_rows + query * QUERY_PITCH + column + pair) : 0;
            }
            queries[f][d] = (uint4)(words[0], words[1], words[2], words[3]);
        }
        UNROLL for (uint i = 0; i < 8 * WIDE; i++)
            outputs[f][i / 4][i % 4] = 0.0f;
        UNROLL for (uint low = 0; low < 2; low++) {
            largest[f][low] = -INFINITY;
            total[f][low] = 0.0f;
        }
    }

    ROLLED for (uint staged = 0; staged < KEYS; staged += STAGE) {
        AWAIT_COPIES(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (staged + STAGE < KEYS)
            COPY_STAGE(staged + STAGE)
        const uint start = staged + part * TILE;
        if (first >= QUERIES || start >= KEYS)
            continue;
        const uint stage = staged / STAGE % 2 * STAGE_BYTES + lane / 16 * 16, key = part * TILE + lane % 16;
        float scores[FRAGMENTS][TILE / 8][4];
        UNROLL for (uint k = 0; k < TILE / 16; k++) {
            UNROLL for (uint i = 0; i < 8 * FRAGMENTS; i++)
                scores[i / 8][2 * k + i / 4 % 2][i % 4] = 0.0f;
            UNROLL for (uint d = 0; d < DEEP; d++) {
                const uint4 keys = load_fragment(memory, stage + (16 * k + key) * KEY_BYTES + 32 * d);
                UNROLL for (uint f = 0; f < FRAGMENTS; f++) {
                    mma_half(scores[f][2 * k], queries[f][d], keys.xz);
                    mma_half(scores[f][2 * k + 1], queries[f][d], keys.yw);
                }
            }
        }
        UNROLL for (uint r = 0; r < 2 * FRAGMENTS; r++) {
            const uint f = r / 2, low = r % 2, row = ROW(batch, MIN(QUERY(f, low), QUERIES - 1u));
            float now = largest[f][low], added = 0.0f;
#define SCORE(i) scores[f][(i) / 2][2 * low + (i) % 2]
#define KEY(i) (start + (i) / 2 * 8 + pair + (i) % 2)
            UNROLL for (uint i = 0; i < TILE / 4; i++) {
                const bool always = KEYS % TILE == 0 || i / 2 * 8 + 8 <= KEYS % TILE, inside = always || KEY(i) < KEYS;
                const float value = score(SCORE(i), row, inside ? KEY(i) : 0, tensors);
                SCORE(i) = inside ? value : -INFINITY;
                now = fmax(now, SCORE(i));
            }
            now = fmax(now, of_neighbour(now, 1));
            now = fmax(now, of_neighbour(now, 2));
            const float base = now == -INFINITY ? 0.0f : now, fading = quick_exp(largest[f][low] - base);
            UNROLL for (uint i = 0; i < TILE / 4; i++) {
                SCORE(i) = quick_exp(SCORE(i) - base);
                added += SCORE(i);
            }
            largest[f][low] = now;
            total[f][low] = total[f][low] * fading + added;
            UNROLL for (uint i = 0; i < 4 * WIDE; i++)
                outputs[f][i / 2][2 * low + i % 2] *= fading;
        }
        UNROLL for (uint k = 0; k < TILE / 16; k++) {
            uint4 weights[FRAGMENTS];
#define WORD(block, i) two_halves(scores[f][2 * k + block][i], scores[f][2 * k + block][i + 1])
            UNROLL for (uint f = 0; f < FRAGMENTS; f++)
                weights[f] = (uint4)(WORD(0, 0), WORD(0, 2), WORD(1, 0), WORD(1, 2));
            UNROLL for (uint w = 0; w < WIDE; w++) {
                const uint at = stage + STAGE * KEY_BYTES + (16 * k + key) * VALUE_BYTES + 32 * w;
                const uint4 values = load_transposed(memory, at);
                UNROLL for (uint f = 0; f < FRAGMENTS; f++) {
                    mma_half(outputs[f][2 * w], weights[f], values.xy);
                    mma_half(outputs[f][2 * w + 1], weights[f], values.zw);
                }
            }
        }
    }

#if PARTS > 1
    #include "add_parts.cl"
#endif
    UNROLL for (uint r = 0; r < 2 * FRAGMENTS; r++) {
        const uint f = r / 2, low = r % 2;
        float sum = total[f][low];
        sum += of_neighbour(sum, 1);
        sum += of_neighbour(sum, 2);
        const float share = 1.0f / sum;
        UNROLL for (uint block = 0; block < VALUE_DEPTH / 8; block++) {
            const uint at = ROW(batch, QUERY(f, low)) * VALUE_DEPTH + 8 * block + pair;
            float2 values = (float2)(outputs[f][block][2 * low], outputs[f][block][2 * low + 1]) * share;
            if (NAN_IS_ZERO && !(sum > 0.0f))
                values = 0.0f;
            if (QUERY(f, low) < QUERIES) {
#if OUT_WIDTH == 2
                store(out, finish(values, at, 0, tensors), at, tensors);
#else
                store(out, finish(values.x, at, 0, tensors), at, tensors);
                store(out, finish(values.y, at + 1, 0, tensors), at + 1, tensors);
#endif
            }
        }
    }
}
