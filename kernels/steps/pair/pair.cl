// A small step and the 1x1 convolution that reads it, in one launch: a depthwise layer and its projection, or
// the halves of a squeeze-and-excite block. What passes between them stays in local memory.
//
// A work-group computes the first step for a few pixels, and then a slab of their output channels.
//
// ALL_PIXELS, DEPTH, CHANNELS  the convolution's pixels, input channels and output channels
// PIXELS       pixels of a work-group
// FIRST_WIDTH  elements of the first step that a work-item computes, as one vector
// TAPS         terms that are summed into each; 0 if the first step sums nothing
// FIRST_PARTS  work-items that share those terms
// WIDTH        output channels of a work-item, as one vector
// BLOCK        pixels of a work-item
// COLUMNS      vectors across a slab
// PARTS        work-items that share the convolution's sum
// OUT_TYPE, RHS_TYPE, ITEMS, NVIDIA and TENSORS are in common.cl; the weights are DEPTH rows of CHANNELS.
// steps/code.py appends the functions below.

typedef VEC(float, FIRST_WIDTH) Between;
typedef VEC(float, WIDTH) Values;

#define SLABS CEIL_DIV(CHANNELS / WIDTH, COLUMNS)
#define FIRST_VECTORS (PIXELS * DEPTH / FIRST_WIDTH)
#define FIRST_AT(vector) MIN(first_pixel * DEPTH + (vector) * FIRST_WIDTH, ALL_PIXELS * DEPTH - FIRST_WIDTH)
#define BLOCKS (PIXELS / BLOCK)
#define RESULT_AT(own) (MIN(first_pixel + (own) / COLUMNS, ALL_PIXELS - 1u) * CHANNELS + COLUMN_AT((own) % COLUMNS))
#define COLUMN_AT(column) (MIN(first_column + (column), CHANNELS / WIDTH - 1u) * WIDTH)
#define WEIGHT(first) READ(RHS_TYPE, WIDTH, weights + COLUMN_AT(column) + MIN((first) + part, DEPTH - 1u) * CHANNELS)
#define EARLY (NVIDIA ? MIN(CEIL_DIV(DEPTH, PARTS), 32 / WIDTH) : 0)  // rounds whose weights are read before the first step

INLINE Between first_sum(uint at, uint part, TENSORS)
{
    Between sum = 0.0f;
#if TAPS
    UNROLL for (uint first = 0; first < TAPS; first += FIRST_PARTS) {
        const Between value = term(sum, at, MIN(first + part, TAPS - 1u), tensors);
        sum += TAPS % FIRST_PARTS == 0 || first + part < TAPS ? value : (Between)(0.0f);
    }
#endif
    return sum;
}

INLINE void add_round(Values *sums, __local const float *rows, uint channel, Values weight)
{
    if (DEPTH % PARTS == 0 || channel < DEPTH)
        UNROLL for (uint pixel = 0; pixel < BLOCK; pixel++)
            sums[pixel] += rows[pixel * DEPTH + channel] * weight;
}

KERNEL void model_pair(__global OUT_TYPE *restrict out, __global const RHS_TYPE *restrict weights, TENSORS)
{
    __local Between between[FIRST_VECTORS];
    __local Values parts[PARTS * PIXELS * COLUMNS];
    const uint item = LOCAL_INDEX, first_pixel = GROUP_INDEX / SLABS * PIXELS;
    const uint first_column = GROUP_INDEX % SLABS * COLUMNS;
    const uint column = item % COLUMNS, block = item / COLUMNS % BLOCKS, part = item / (COLUMNS * BLOCKS);
#if NVIDIA
    Values early[EARLY];
    UNROLL for (uint round = 0; round < EARLY; round++)
        early[round] = WEIGHT(round * PARTS);
    UNROLL for (uint i = 0; i < EARLY * WIDTH; i++)
        asm volatile("" : "+f"(LANE(early[i / WIDTH], i % WIDTH)));
    read_ahead(RESULT_AT(item), 0, tensors);
#endif

#if FIRST_PARTS > 1
    __local Between first_parts[FIRST_PARTS * FIRST_VECTORS];
    if (item < FIRST_PARTS * FIRST_VECTORS)
        first_parts[item] = first_sum(FIRST_AT(item % FIRST_VECTORS), item / FIRST_VECTORS, tensors);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < FIRST_VECTORS) {
        Between sum = 0.0f;
        UNROLL for (uint part = 0; part < FIRST_PARTS; part++)
            sum += first_parts[part * FIRST_VECTORS + item];
        between[item] = finish_first(sum, FIRST_AT(item), 0, tensors);
    }
#else
    UNROLL for (uint first = 0; first < FIRST_VECTORS; first += ITEMS) {
        const uint at = FIRST_AT(first + item);
        const Between value = finish_first(first_sum(at, 0, tensors), at, 0, tensors);
        if (first + item < FIRST_VECTORS)
            between[first + item] = value;
    }
#endif
    barrier(CLK_LOCAL_MEM_FENCE);

    if (item < PARTS * BLOCKS * COLUMNS) {
        __local const float *rows = (__local const float *)between + block * (BLOCK * DEPTH);
        Values sums[BLOCK];
        UNROLL for (uint pixel = 0; pixel < BLOCK; pixel++)
            sums[pixel] = 0.0f;
#if NVIDIA
        UNROLL for (uint round = 0; round < EARLY; round++)
            add_round(sums, rows, round * PARTS + part, early[round]);
#endif
        _Pragma("unroll 16") for (uint first = EARLY * PARTS; first < DEPTH; first += PARTS)
            add_round(sums, rows, first + part, WEIGHT(first));
        UNROLL for (uint pixel = 0; pixel < BLOCK; pixel++)
            parts[(part * PIXELS + block * BLOCK + pixel) * COLUMNS + column] = sums[pixel];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    UNROLL for (uint first = 0; first < PIXELS * COLUMNS; first += ITEMS) {
        const uint own = first + item, at = RESULT_AT(own);
        if ((own < PIXELS * COLUMNS) & (first_pixel + own / COLUMNS < ALL_PIXELS) & (first_column + own % COLUMNS < CHANNELS / WIDTH)) {
            Values sum = 0.0f;
            UNROLL for (uint part = 0; part < PARTS; part++)
                sum += parts[part * (PIXELS * COLUMNS) + own];
            store(out, finish(sum, at, 0, tensors), at, tensors);
        }
    }
}
