// The main loop of one tile. While a batch of products runs, the warp reads the left operands of the next.
//
// Takes `left` and `right`, `rows`, `sums` and `row_sums`. Leaves the work-group's part of the reduction added to
// `sums` and `row_sums`. The macros are in wgmma.cl, tile.cl, gather.cl and common.cl.

#if CORRECTED
        float terms[FRAGS_M][FRAGS_N][4] = {{{0}}};
#else
#define terms sums
#endif
#define SETTLE_TERMS UNROLL for (uint i = 0; i < FRAGS_M * FRAGS_N * 4; i++) SETTLE_SUM(terms[i / 4 / FRAGS_N][i / 4 % FRAGS_N][i % 4])
// Whether a step ends with all its products done. A single batch must, or the next would overwrite its operands.
#define DRAINS (CORRECTED || ROUNDS <= BATCH)
        SETTLE_TERMS;
        uint of_chunk = 0, earlier = 0;
        ROLLED for (uint step = 0; step < STEPS; step++) {
            const uint chunk_at = LEFT_AT(left.buffer) + tap_at(of_chunk * STEP_TAPS);
            await_gate(memory, RIGHT_FULL(right.buffer), RESIDENT ? 0 : right.odd);
            await_gate(memory, LEFT_FULL(left.buffer), left.odd);
            UNROLL for (uint first = 0; first < ROUNDS; first += BATCH) {
                #include "start_batch.cl"
                if (first + BATCH >= ROUNDS)
                    arrive_if((lane == 0) & (of_chunk == CHUNK_STEPS - 1), memory, LEFT_FREE(left.buffer));
                AWAIT_PRODUCTS(1);
                if (first == 0 && !DRAINS && !RESIDENT)
                    arrive_if((lane == 0) & (step > 0), memory, RIGHT_FREE(earlier));
            }
            if (STAGGER && block_m == worker && step == 0 && warpgroup + 1 < ITEMS / 128)
                LET_START(warpgroup + 1);
            earlier = right.buffer;
            right = next_in(right, RHS_BUFFERS);
            if (++of_chunk == CHUNK_STEPS) {
                of_chunk = 0;
                left = next_in(left, LHS_BUFFERS);
            }
#if DRAINS
            AWAIT_PRODUCTS(0);
            SETTLE_TERMS;
            if (!RESIDENT)
                arrive_if(lane == 0, memory, RIGHT_FREE(earlier));
#endif
#if CORRECTED
            UNROLL for (uint m = 0; m < FRAGS_M; m++)
                UNROLL for (uint i = 0; i < 4 * FRAGS_N; i++)
                    sums[m][i / 4][i % 4] = add_now(sums[m][i / 4][i % 4], terms[m][i / 4][i % 4]);
#endif
        }
#if !DRAINS
        AWAIT_PRODUCTS(0);
        SETTLE_TERMS;
        if (!RESIDENT)
            arrive_if(lane == 0, memory, RIGHT_FREE(earlier));
#endif
