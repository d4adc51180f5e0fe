// The main loop: waits for a step's copies, multiplies in rounds of two pieces a warp, and starts later copies.
//
// Takes `source`, the copies in flight, `rows`, `sums` and `row_sums`. Leaves this warp's share of the reduction
// added to `sums` and `row_sums`. The macros are in tile.cl and gather.cl.

    const uint own_piece = 2 * warp_k + lane / 16;
    const uint own_column = (warp_k * WARPS_N + warp_n) * FRAGS_N * 256 + lane * (PAIRED ? 16 : 8);
    ROLLED for (uint step = 0; step < STEPS; step++) {
        AWAIT_COPIES(AHEAD - 1);
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint left = step / CHUNK_STEPS % LHS_BUFFERS * LHS_BYTES + tap_at(step % CHUNK_STEPS * STEP_TAPS);
#if CORRECTED
        float terms[FRAGS_M][FRAGS_N][4] = {{{0}}};
#else
#define terms sums
#endif
        __local const uchar *right = memory + RHS_AT(step) + own_column;
        UNROLL for (uint round = 0; round < ROUNDS; round++) {
            #include "load_fragments.cl"
            #include "multiply_fragments.cl"
            // The copies start once the matrix units have work.
            if (round == 0) {
                if (step + AHEAD < STEPS)
                    fetch(memory, lhs, panel, &source, part, step + AHEAD, item, epilogue);
                CLOSE_COPIES;
            }
        }
    }
