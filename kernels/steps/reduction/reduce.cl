// Element-wise formulas, pooling, resizing and other reductions, and steps such as softmax that go over a row.
//
// ROWS        positions that have reductions of their own; all of the output's if nothing is reduced
// REDUCTIONS  of each row, one after the other. A later one may use the results of the earlier ones.
// TAPS        terms that each of them combines
// OVER_ROW    the output has an element for each term, and not one for each row
// WIDTH, VALUES  elements that a work-item computes at once, and the type of such a vector
// FLOATS      they are floats
// ALONG_TAPS  a vector's lanes are neighbouring terms, and a row's work-items are neighbours. Else lanes are rows.
// SWAPS       applies its argument to each swizzle that swaps a vector's halves, its quarters, and so on
// PARTS       work-items that share a row; a power of two
// REPEATS     vectors of a work-item, which are all read before one is stored; 1 unless nothing is reduced
// FINISHED    the type of such a vector
// EACH        lists the elements of an array that has one for each reduction
// OUT_TYPE, ITEMS, NVIDIA, ACQUIRING and TENSORS are in common.cl.
// launch.py writes `term`, `start`, `combine`, `finish` and `store`.

typedef VALUES Values;

#define LANES (ALONG_TAPS ? 1 : WIDTH)
#define STRIDE (ALONG_TAPS ? WIDTH : 1)
#define VECTORS (ROWS / LANES)
#define STEPS (TAPS / STRIDE)
#define SLOTS (ITEMS / PARTS)
#define APART (ALONG_TAPS ? 1 : SLOTS)  // two work-items of one row
#define ROUNDS CEIL_DIV(STEPS, PARTS)
#define STRETCH 32  // terms that are summed on their own, which keeps a long sum accurate
#define LEADERS MIN(PARTS, 8)
#define INSIDE(turn) (STEPS % PARTS == 0 || (turn) * PARTS + part < STEPS)
#define TAP(turn) ((INSIDE(turn) ? (turn) * PARTS + part : 0) * STRIDE)
#define BY_LANES (NVIDIA && ACQUIRING && ALONG_TAPS && FLOATS && ITEMS % 32 == 0)  // a warp needs no local memory

#if REDUCTIONS
INLINE Values reduce_part(uint number, const Values *results, uint at, uint part, TENSORS)
{
    Values total = start(number);
    ROLLED for (uint first = 0; first < ROUNDS; first += STRETCH) {
        Values stretch = start(number);
#if ROUNDS <= STRETCH
        UNROLL for (uint turn = 0; turn < ROUNDS; turn++) {
#else
        const uint turns = MIN(STRETCH, ROUNDS - first);
        _Pragma("unroll 4") for (uint turn = 0; turn < turns; turn++) {
#endif
            const Values value = term(number, EACH(results), at, TAP(first + turn), tensors);
            stretch = combine(number, stretch, INSIDE(first + turn) ? value : start(number));
        }
        total = combine(number, total, stretch);
    }
#if ALONG_TAPS
#define JOIN(swizzle) total = combine(number, total, total.swizzle);
    SWAPS(JOIN)
#endif
    return total;
}
#endif

#if REPEATS > 1
KERNEL void model_step(__global OUT_TYPE *restrict out, TENSORS)
{
#define VECTOR(i) ((GROUP_INDEX * REPEATS + (i)) * ITEMS + LOCAL_INDEX)
    FINISHED values[REPEATS];
    UNROLL for (uint i = 0; i < REPEATS; i++)
        values[i] = finish(0, MIN(VECTOR(i), VECTORS - 1u) * WIDTH, 0, tensors);
    UNROLL for (uint i = 0; i < REPEATS; i++)
        if (VECTOR(i) < VECTORS)
            store(out, values[i], VECTOR(i) * WIDTH, tensors);
}
#else
KERNEL void model_step(__global OUT_TYPE *restrict out, TENSORS)
{
    const uint item = LOCAL_INDEX, part = ALONG_TAPS ? item % PARTS : item / SLOTS;
    const uint vector = GROUP_INDEX * SLOTS + (ALONG_TAPS ? item / PARTS : item % SLOTS);
    const uint at = (VECTORS % SLOTS ? MIN(vector, VECTORS - 1u) : vector) * LANES;
    Values results[MAX(REDUCTIONS, 1)] = {0};
#if NVIDIA && REDUCTIONS && OVER_ROW && ROUNDS * WIDTH <= 16
    UNROLL for (uint turn = 0; turn < ROUNDS; turn++)
        read_ahead(at, TAP(turn), tensors);
#endif
#if PARTS > (BY_LANES ? 32 : 1)
    __local Values parts[REDUCTIONS][ITEMS];
#endif
#if REDUCTIONS
    UNROLL for (uint number = 0; number < REDUCTIONS; number++) {
        Values result = reduce_part(number, results, at, part, tensors);
#if BY_LANES
        UNROLL for (uint apart = 1; apart < MIN(PARTS, 32); apart *= 2) {
            float other = LANE(result, 0);
            asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, 0xffffffff;" : "+f"(other) : "r"(apart));
            result = combine(number, result, (Values)(other));
        }
#if PARTS > 32
        if (item % 32 == 0)
            parts[number][item / 32] = result;
        barrier(CLK_LOCAL_MEM_FENCE);
        result = parts[number][(item - part) / 32];
        UNROLL for (uint warp = 1; warp < PARTS / 32; warp++)
            result = combine(number, result, parts[number][(item - part) / 32 + warp]);
#endif
#elif PARTS > 1
        parts[number][item] = result;
        barrier(CLK_LOCAL_MEM_FENCE);
#if PARTS > LEADERS
        if (part < LEADERS) {
            UNROLL for (uint other = 1; other < PARTS / LEADERS; other++)
                result = combine(number, result, parts[number][item + other * LEADERS * APART]);
            parts[number][item] = result;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
        result = parts[number][item - part * APART];
        UNROLL for (uint leader = 1; leader < LEADERS; leader++)
            result = combine(number, result, parts[number][item - part * APART + leader * APART]);
#endif
        results[number] = result;
    }
#endif
    if (VECTORS % SLOTS && vector >= VECTORS)
        return;
#if OVER_ROW
#if ROUNDS <= 8
    UNROLL
#endif
    for (uint turn = 0; turn < ROUNDS; turn++)
        if (INSIDE(turn))
            store(out, finish(EACH(results), at, TAP(turn), tensors), at, TAP(turn), tensors);
#elif STRIDE > 1
    if (part == 0)
        store(out, finish(results[0].s0, at, 0, tensors), at, tensors);
#else
    if (part == 0)
        store(out, finish(results[0], at, 0, tensors), at, tensors);
#endif
}
#endif
