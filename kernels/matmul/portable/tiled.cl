// Matrix product through tiles in local memory.
//
// A work-group computes a BLOCK_M x BLOCK_N tile. It walks the reduction in steps of BLOCK_K, loading the
// next step into registers while it multiplies the present one.
//
// ITEM_M, ITEM_N    rows and columns that a work-item sums
// GROUP_M, GROUP_N  work-items down and across the tile, which make one slice of the work-group
// SLICES, STEP_K    slices, and the depth that each takes of a step; they add up in local memory
// STEPS             steps of one work-group
// BUFFERS           copies of the local tiles; the second saves a barrier in each step
// K_MAJOR           the left tile is kept as [k][m]; otherwise as [m][k]
// LHS_PITCH         elements from one line of the left tile to the next
// LHS_SIZE, TILES_SIZE, LOCAL_SIZE  elements of the left tile, of both tiles, and of all local memory
// LOCAL_ALIGNMENT   bytes that local memory is aligned to
// LOAD_WIDTH, RHS_WIDTH  vector widths of the global reads of the left and the right matrix
// M_WIDTH, K_WIDTH  rows and depth in a local read of the left tile; one is 1, so the read is a vector
// LHS_WIDTH         their product
// N_WIDTH           columns in a local read of the right tile, and in a vector of sums
// Types and tensors are in common.cl, WRITE_* in epilogue.cl, and SPLIT, JOIN and the counts of runs in parts.cl.

#define BLOCK_M (GROUP_M * ITEM_M)
#define BLOCK_N (GROUP_N * ITEM_N)
#define BLOCK_K (STEP_K * SLICES)
#define BLOCKS_M CEIL_DIV(ROWS, BLOCK_M)
#define BLOCKS_N CEIL_DIV(OUT_C, BLOCK_N)
#define DEPTH (TAPS * IN_C)
#define SLICE_ITEMS (GROUP_M * GROUP_N)

#define LHS_VECTORS (BLOCK_M * BLOCK_K / LOAD_WIDTH)
#define RHS_VECTORS (BLOCK_N * BLOCK_K / RHS_WIDTH)
#define LHS_LOADS CEIL_DIV(LHS_VECTORS, ITEMS)
#define RHS_LOADS CEIL_DIV(RHS_VECTORS, ITEMS)

// Which element of the left tile the vector with this index starts at. Neighbouring work-items follow memory.
#if IN_PLANAR
#define LOAD_M(index) ((index) % (BLOCK_M / LOAD_WIDTH) * LOAD_WIDTH)
#define LOAD_K(index) ((index) / (BLOCK_M / LOAD_WIDTH))
#else
// When transposing, more than 16 values of one row would fall on the same two banks.
#define LOAD_RUN ((K_MAJOR ? MIN(BLOCK_K, 16) : BLOCK_K) / LOAD_WIDTH)
#define LOAD_M(index) ((index) / LOAD_RUN % BLOCK_M)
#define LOAD_K(index) (((index) / (LOAD_RUN * BLOCK_M) * LOAD_RUN + (index) % LOAD_RUN) * LOAD_WIDTH)
#endif

#if K_MAJOR
#define LHS_AT(m, k) ((k) * LHS_PITCH + (m))
#else
#define LHS_AT(m, k) ((m) * LHS_PITCH + (k))
#endif

// Work-items take rows and columns in turn, a vector each, so that neighbours read neighbouring banks.
#define OWN_M(i) (((i) / M_WIDTH * GROUP_M + place.x) * M_WIDTH + (i) % M_WIDTH)
#define OWN_N(j) (((j) / N_WIDTH * GROUP_N + place.y) * N_WIDTH + (j) % N_WIDTH)
#define SUM(i, j) LANE(sums[i][(j) / N_WIDTH], (j) % N_WIDTH)

// A work-item ends up with RUNS runs of results, which lie along the output's fastest axis.
#if WRITE_CHANNELS
#define RUN_I(r) ((r) * WRITE_WIDTH / ITEM_N)
#define RUN_J(r) ((r) * WRITE_WIDTH % ITEM_N)
#define TILE_AT(m, n) ((m) * BLOCK_N + (n))
#define FAST GROUP_N
#define SLOW GROUP_M
#else
#define RUN_I(r) ((r) * WRITE_WIDTH % ITEM_M)
#define RUN_J(r) ((r) * WRITE_WIDTH / ITEM_M)
#define TILE_AT(m, n) ((n) * BLOCK_M + (m))
#define FAST GROUP_M
#define SLOW GROUP_N
#endif

// A work-item's (m, n) in its slice. Four neighbours form a 2x2 square and 32 an 8x4 patch: then a warp's
// 16-byte reads of both tiles take two cycles on NVIDIA instead of four.
INLINE uint2 place_of(uint item)
{
    item %= SLICE_ITEMS;
#if FAST % 2 == 0 && SLOW % 2 == 0
    const uint across = FAST % 8 == 0 ? 4 : FAST / 2, square = item / 4;
    const uint fast = (square / (across * SLOW / 2) * across + square % across) * 2 + item % 2;
    const uint slow = square / across % (SLOW / 2) * 2 + item / 2 % 2;
#else
    const uint fast = item % FAST, slow = item / FAST;
#endif
    return WRITE_CHANNELS ? (uint2)(slow, fast) : (uint2)(fast, slow);
}

INLINE void write_result(__global OUT_TYPE *out, Run run, uint tile, uint item, uint r, EPILOGUE)
{
#if SLICES > 1
    const uint at = (r * ITEMS + item) * WRITE_WIDTH;
    const uint m = WRITE_CHANNELS ? at / BLOCK_N : at % BLOCK_M, n = WRITE_CHANNELS ? at % BLOCK_N : at / BLOCK_M;
    if (!EXISTS(r * ITEMS + item, TILE_RUNS))
        return;
#else
    const uint2 place = place_of(item);
    const uint m = OWN_M(RUN_I(r)), n = OWN_N(RUN_J(r));
#endif
    write_at(out, run, tile / (BLOCKS_N * BLOCKS_M), tile / BLOCKS_N % BLOCKS_M * BLOCK_M + m,
             tile % BLOCKS_N * BLOCK_N + n, epilogue);
}

typedef VEC(ACC, LOAD_WIDTH) LhsVector;
typedef VEC(ACC, RHS_WIDTH) RhsVector;
typedef VEC(ACC, N_WIDTH) Sums;

INLINE void fetch(LhsVector *left, RhsVector *right, __global const IN_TYPE *lhs, __global const RHS_TYPE *panel,
                  const Origin *origins, uint first_k, uint item, EPILOGUE)
{
    UNROLL for (uint i = 0; i < LHS_LOADS; i++) {
        const uint index = i * ITEMS + item, k = first_k + LOAD_K(index);
#if TAPS == 1
        const uint tap = 0, channel = k;
#elif IN_C % BLOCK_K == 0
        const uint tap = first_k / IN_C, channel = first_k % IN_C + LOAD_K(index);
#else
        const uint tap = k / IN_C, channel = k % IN_C;
#endif
        const bool wanted = EXISTS(index, LHS_VECTORS) & (DEPTH == SPLIT * STEPS * BLOCK_K || k < DEPTH);
        left[i] = 0;
        if (wanted & tap_inside(origins[i], tap))
            left[i] = READ_INPUT(LOAD_WIDTH, lhs + (origins[i].offset + tap_offset(tap) + (int)channel * IN_STRIDE_C));
    }
    UNROLL for (uint i = 0; i < RHS_LOADS; i++)
        if (EXISTS(i * ITEMS + item, RHS_VECTORS))
            right[i] = READ(RHS_TYPE, RHS_WIDTH, panel + (first_k * BLOCK_N + item * RHS_WIDTH) + i * ITEMS * RHS_WIDTH);
}

INLINE void keep(__local ACC *tiles, const LhsVector *left, const RhsVector *right, uint item)
{
    UNROLL for (uint i = 0; i < LHS_LOADS; i++) {
        const uint index = i * ITEMS + item;
        if (EXISTS(index, LHS_VECTORS)) {
            __local ACC *to = tiles + LHS_AT(LOAD_M(index), LOAD_K(index));
#if K_MAJOR == IN_PLANAR
            LOCAL_VEC(LOAD_WIDTH, to) = left[i];
#else
            UNROLL for (uint lane = 0; lane < LOAD_WIDTH; lane++)
                to[lane * LHS_PITCH] = LANE(left[i], lane);
#endif
        }
    }
    UNROLL for (uint i = 0; i < RHS_LOADS; i++)
        if (EXISTS(i * ITEMS + item, RHS_VECTORS))
            LOCAL_VEC(RHS_WIDTH, tiles + LHS_SIZE + (i * ITEMS + item) * RHS_WIDTH) = right[i];
}

INLINE void multiply(Sums sums[ITEM_M][ITEM_N / N_WIDTH], __local const ACC *tiles, uint2 place, uint slice)
{
    __local const ACC *left = tiles + LHS_AT(place.x * M_WIDTH, slice * STEP_K);
    __local const ACC *right = tiles + LHS_SIZE + slice * STEP_K * BLOCK_N + place.y * N_WIDTH;
    UNROLL for (uint k = 0; k < STEP_K; k += K_WIDTH) {
        VEC(ACC, LHS_WIDTH) a[ITEM_M / M_WIDTH];
        UNROLL for (uint i = 0; i < ITEM_M / M_WIDTH; i++)
            a[i] = LOCAL_VEC(LHS_WIDTH, left + LHS_AT(i * GROUP_M * M_WIDTH, k));
        UNROLL for (uint lane = 0; lane < K_WIDTH; lane++) {
            Sums b[ITEM_N / N_WIDTH];
            UNROLL for (uint j = 0; j < ITEM_N / N_WIDTH; j++)
                b[j] = LOCAL_VEC(N_WIDTH, right + (k + lane) * BLOCK_N + j * GROUP_N * N_WIDTH);
            UNROLL for (uint i = 0; i < ITEM_M; i++)
                UNROLL for (uint j = 0; j < ITEM_N / N_WIDTH; j++)
                    sums[i][j] += LANE(a[i / M_WIDTH], lane + i % M_WIDTH) * b[j];
        }
    }
}

KERNEL void gemm_tiled(
#if SPLIT == 1 || JOIN
    __global OUT_TYPE *restrict out,
#endif
#if SPLIT > 1
    __global Run *partial,
#endif
#if JOIN
    __global int *arrived,
#endif
    __global const IN_TYPE *restrict lhs, __global const RHS_TYPE *restrict rhs, EPILOGUE)
{
    __local ACC memory[LOCAL_SIZE] __attribute__((aligned(LOCAL_ALIGNMENT)));
    const uint item = LOCAL_INDEX, slice = SLICES > 1 ? item / SLICE_ITEMS : 0;
    const uint2 place = place_of(item);
    const uint tile = GROUP_INDEX / SPLIT, part = GROUP_INDEX % SPLIT;
    const uint group = OUT_G > 1 ? tile / (BLOCKS_N * BLOCKS_M) : 0, first_k = part * STEPS * BLOCK_K;
    __global const RHS_TYPE *panel = rhs + (group * BLOCKS_N + tile % BLOCKS_N) * (SPLIT * STEPS * BLOCK_K * BLOCK_N);

    Origin origins[LHS_LOADS];
    UNROLL for (uint i = 0; i < LHS_LOADS; i++) {
        // Clamped to the last whole vector of rows, which keeps planar loads aligned.
        const uint row = tile / BLOCKS_N % BLOCKS_M * BLOCK_M + LOAD_M(i * ITEMS + item);
        origins[i] = row_origin(MIN(row, ROWS - (IN_PLANAR ? LOAD_WIDTH : 1)), group);
    }
    Sums sums[ITEM_M][ITEM_N / N_WIDTH];
    UNROLL for (uint i = 0; i < ITEM_M; i++)
        UNROLL for (uint j = 0; j < ITEM_N / N_WIDTH; j++)
            sums[i][j] = 0;

    LhsVector left[LHS_LOADS];
    RhsVector right[RHS_LOADS];
    fetch(left, right, lhs, panel, origins, first_k, item, epilogue);
    ROLLED for (uint step = 0; step < STEPS; step++) {
        __local ACC *tiles = memory + step % BUFFERS * TILES_SIZE;
        keep(tiles, left, right, item);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (step + 1 < STEPS)
            fetch(left, right, lhs, panel, origins, first_k + (step + 1) * BLOCK_K, item, epilogue);
        multiply(sums, tiles, place, slice);
#if BUFFERS == 1
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
    }

    Run runs[ITEM_M * ITEM_N / WRITE_WIDTH];
    UNROLL for (uint r = 0; r < ITEM_M * ITEM_N / WRITE_WIDTH; r++)
        UNROLL for (uint lane = 0; lane < WRITE_WIDTH; lane++)
            LANE(runs[r], lane) = SUM(RUN_I(r) + lane * !WRITE_CHANNELS, RUN_J(r) + lane * WRITE_CHANNELS);

#if SLICES > 1
#if BUFFERS > 1
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    UNROLL for (uint r = 0; r < ITEM_M * ITEM_N / WRITE_WIDTH; r++)
        LOCAL_VEC(WRITE_WIDTH, memory + slice * BLOCK_M * BLOCK_N + TILE_AT(OWN_M(RUN_I(r)), OWN_N(RUN_J(r)))) = runs[r];
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (uint r = 0; r < RUNS; r++) {
        runs[r] = 0;
        if (EXISTS(r * ITEMS + item, TILE_RUNS))
            UNROLL for (uint other = 0; other < SLICES; other++)
                runs[r] += LOCAL_VEC(WRITE_WIDTH, memory + other * BLOCK_M * BLOCK_N + (r * ITEMS + item) * WRITE_WIDTH);
    }
#endif

#if SPLIT > 1
    keep_part(partial, runs, tile, part, item);
#endif
#if JOIN
    __local int last;
    if (!arrive(arrived + tile, &last, item))
        return;
    UNROLL for (uint r = 0; r < RUNS; r++)
        runs[r] = add_parts(partial, tile, r, item);
#endif
#if SPLIT == 1 || JOIN
    UNROLL for (uint r = 0; r < RUNS; r++)
        write_result(out, runs[r], tile, item, r, epilogue);
#endif
}

#if SPLIT > 1 && !JOIN
// One work-item adds up one run.
KERNEL void sum_parts(__global OUT_TYPE *restrict out, __global const Run *restrict partial, EPILOGUE)
{
    const uint item = LOCAL_INDEX, tile = GROUP_INDEX / RUNS, r = GROUP_INDEX % RUNS;
    write_result(out, add_parts(partial, tile, r, item), tile, item, r, epilogue);
}
#endif
