// Every step of a model that is no convolution: element-wise formulas, pooling, resizing and other reductions.
//
// WIDTH      elements that a work-item computes, as one vector
// VECTORS    such vectors in the step's output
// TAPS       terms that are combined into each; 0 if nothing is reduced
// PARTS      work-items that share those terms; a power of two
// TAPS_NEAR  neighbouring terms are neighbours in memory, so neighbouring work-items take those
// LARGEST    the terms' largest is taken, not their sum
// OUT_TYPE, ITEMS and TENSORS are in common.cl. steps/code.py appends the functions below.

typedef VEC(float, WIDTH) Values;

INLINE Values term(Values unused, uint at, uint tap, TENSORS);
INLINE Values finish(Values result, uint at, uint unused, TENSORS);
INLINE void store(__global OUT_TYPE *out, Values values, uint at, TENSORS);

#define SLOTS (ITEMS / PARTS)
#define ROUNDS CEIL_DIV(TAPS, PARTS)
#define STRETCH 32  // terms that are summed on their own, which keeps a long sum accurate
#if LARGEST
#define START (Values)(-INFINITY)
INLINE Values combine(Values a, Values b) { return (a < b) | isnan(b) ? b : a; }
#else
#define START (Values)(0.0f)
INLINE Values combine(Values a, Values b) { return a + b; }
#endif

#if TAPS
INLINE Values reduce_part(uint at, uint part, TENSORS)
{
    Values total = START;
    ROLLED for (uint first = 0; first < ROUNDS; first += STRETCH) {
        Values stretch = START;
#if ROUNDS <= STRETCH
        UNROLL
#else
        _Pragma("unroll 8")
#endif
        for (uint turn = 0; turn < MIN(STRETCH, ROUNDS); turn++) {
            const uint tap = (first + turn) * PARTS + part;
            const Values value = term(START, at, MIN(tap, TAPS - 1u), tensors);
            stretch = combine(stretch, tap < TAPS ? value : START);
        }
        total = combine(total, stretch);
    }
    return total;
}
#endif

KERNEL void model_step(__global OUT_TYPE *restrict out, TENSORS)
{
    const uint item = LOCAL_INDEX, part = TAPS_NEAR ? item % PARTS : item / SLOTS;
    const uint vector = GROUP_INDEX * SLOTS + (TAPS_NEAR ? item / PARTS : item % SLOTS);
    const uint at = (VECTORS % SLOTS ? MIN(vector, VECTORS - 1u) : vector) * WIDTH;
    Values result = START;
#if TAPS
    result = reduce_part(at, part, tensors);
#endif
#if PARTS > 1
    __local Values parts[ITEMS];
    UNROLL for (uint apart = PARTS / 2; apart > 0; apart /= 2) {
        if (part >= apart && part < 2 * apart)
            parts[item] = result;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (part < apart)
            result = combine(result, parts[item + apart * (TAPS_NEAR ? 1 : SLOTS)]);
    }
#endif
    if (part == 0 && (VECTORS % SLOTS == 0 || vector < VECTORS))
        store(out, finish(result, at, 0, tensors), at, tensors);
}
