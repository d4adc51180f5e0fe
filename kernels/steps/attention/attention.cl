// Attention on any device. The keys pass by in tiles, and only one tile's scores exist at a time.
//
// The lanes of a vector are queries, so that a softmax needs no sum across lanes.
//
// WIDTH   queries of a work-item, as one vector
// SLOTS   such vectors in a work-group
// PARTS   work-items that share a vector, through local memory. Each has some keys, and then some outputs.
// BLOCK   keys, or outputs, whose sums a work-item keeps in registers at once
// ROUNDS  blocks of keys that a work-item has in one tile
// STEP    neighbouring elements of a key or a value that are read at once
// The other macros are in operands.cl and common.cl.

typedef VEC(float, WIDTH) Lanes;
typedef VEC(float, STEP) Piece;

#define TILE (PARTS * ROUNDS * BLOCK)
#define VECTORS CEIL_DIV(QUERIES, WIDTH)  // of one batch
#define TURNS CEIL_DIV(VALUE_DEPTH, PARTS * BLOCK)
#if PARTS > 1
#define SHARED __local
#define MEET barrier(CLK_LOCAL_MEM_FENCE)
#define SPAN SLOTS
#define EACH_TURN UNROLL
#else
#define SHARED
#define MEET
#define SPAN 1
#define EACH_TURN ROLLED
#endif

INLINE Lanes larger(Lanes a, Lanes b) { return a < b ? b : a; }

KERNEL void attention(__global OUT_TYPE *restrict out, TENSORS)
{
    SHARED Lanes queries[DEPTH][SPAN], weights[TILE][SPAN], of_parts[PARTS][SPAN];
    const uint slot = LOCAL_INDEX % SLOTS, own = slot % SPAN, part = LOCAL_INDEX / SLOTS;
    const uint wanted = GROUP_INDEX * SLOTS + slot, vector = MIN(wanted, BATCHES * VECTORS - 1u);
    // A batch's last vector is moved back, so that all of its lanes are queries.
    const uint batch = vector / VECTORS, fresh = vector % VECTORS * WIDTH, first = MIN(fresh, QUERIES - WIDTH);
    const uint row = ROW(batch, first);
    __global const QUERY_TYPE *query_rows = QUERY_START(batch) + first * QUERY_PITCH;
    __global const KEY_TYPE *key_rows = KEY_START(batch);
    __global const VALUE_TYPE *value_rows = VALUE_START(batch);

    ROLLED for (uint d = part; d < DEPTH; d += PARTS) {
        Lanes lanes;
        UNROLL for (uint lane = 0; lane < WIDTH; lane++)
            LANE(lanes, lane) = READ(QUERY_TYPE, 1, query_rows + lane * QUERY_PITCH + d);
        queries[d][own] = lanes;
    }
    Lanes outputs[TURNS][BLOCK], largest = -INFINITY, total = 0.0f;
    EACH_TURN for (uint turn = 0; turn < TURNS; turn++)
        UNROLL for (uint j = 0; j < BLOCK; j++)
            outputs[turn][j] = 0.0f;

    ROLLED for (uint start = 0; start < KEYS; start += TILE) {
        const uint count = MIN(TILE, KEYS - start);
        Lanes now = largest;
        MEET;
        ROLLED for (uint at = part * BLOCK; at < count; at += PARTS * BLOCK) {
            Lanes sums[BLOCK];
            UNROLL for (uint j = 0; j < BLOCK; j++)
                sums[j] = 0.0f;
            for (uint d = 0; d < DEPTH; d += STEP) {
                UNROLL for (uint j = 0; j < BLOCK; j++) {
                    const uint key = MIN(start + at + j, KEYS - 1u);
                    Piece piece = READ(KEY_TYPE, STEP, key_rows + key * KEY_PITCH + d);
                    UNROLL for (uint i = 0; i < STEP; i++)
                        sums[j] += queries[d + i][own] * LANE(piece, i);
                }
            }
            // Past the end, the last key comes again. That changes no maximum, and nothing else reads it.
            UNROLL for (uint j = 0; j < BLOCK; j++) {
                const Lanes value = score(sums[j], row, MIN(start + at + j, KEYS - 1u), tensors);
                weights[at + j][own] = value;
                now = larger(now, value);
            }
        }
#if PARTS > 1
        of_parts[part][own] = now;
        MEET;
        UNROLL for (uint other = 0; other < PARTS; other++)
            now = larger(now, of_parts[other][own]);
#endif
        const Lanes base = now == -INFINITY ? (Lanes)0.0f : now, fading = exp(largest - base);
        Lanes added = 0.0f;
        for (uint at = part; at < count; at += PARTS) {
            const Lanes weight = exp(weights[at][own] - base);
            weights[at][own] = weight;
            added += weight;
        }
        largest = now;
        total = total * fading + added;
        MEET;
        EACH_TURN for (uint turn = 0; turn < TURNS; turn++) {
            Lanes sums[BLOCK];
            UNROLL for (uint j = 0; j < BLOCK; j++)
                sums[j] = 0.0f;
            for (uint at = 0; at < count; at++) {
                const Lanes weight = weights[at][own];
                UNROLL for (uint j = 0; j < BLOCK; j += STEP) {
                    const uint column = (turn * PARTS + part) * BLOCK + j;
                    const uint within = VALUE_DEPTH % (PARTS * BLOCK) ? MIN(column, VALUE_DEPTH - STEP) : column;
                    Piece piece = READ(VALUE_TYPE, STEP, value_rows + (start + at) * VALUE_PITCH + within);
                    UNROLL for (uint i = 0; i < STEP; i++)
                        sums[j + i] += weight * LANE(piece, i);
                }
            }
            UNROLL for (uint j = 0; j < BLOCK; j++)
                outputs[turn][j] = outputs[turn][j] * fading + sums[j];
        }
    }
#if PARTS > 1
    of_parts[part][own] = total;
    MEET;
    total = 0.0f;
    UNROLL for (uint other = 0; other < PARTS; other++)
        total += of_parts[other][own];
#endif

    EACH_TURN for (uint turn = 0; turn < TURNS; turn++) {
        UNROLL for (uint j = 0; j < BLOCK; j++) {
            const uint column = (turn * PARTS + part) * BLOCK + j;
            Lanes values = outputs[turn][j] / total;
#if NAN_IS_ZERO
            values = total > 0.0f ? values : (Lanes)0.0f;
#endif
            EACH_TURN for (uint lane = 0; lane < WIDTH; lane++) {
                const uint at = (row + lane) * VALUE_DEPTH + column;
                if (wanted == vector && column < VALUE_DEPTH && first + lane >= fresh)
                    store(out, finish(LANE(values, lane), at, 0, tensors), at, tensors);
            }
        }
    }
}
