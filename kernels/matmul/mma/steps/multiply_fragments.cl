// Multiplies each left fragment of a round by each right one.
//
// Takes `a`, `b`, `round` and `terms`. Leaves the products added to `terms`, which is `sums` itself unless
// CORRECTED; then it is emptied into `sums` every FLUSH rounds and at the end of a step. For 8 bits, it also adds
// the left values to `row_sums`. The macros are in tile.cl and common.cl.

            UNROLL for (uint m = 0; m < FRAGS_M; m++) {
                UNROLL for (uint n = 0; n < FRAGS_N; n++)
                    multiply(terms[m][n], a[m], b[n]);
#if CORRECTED
                if ((round + 1) % FLUSH == 0 || round + 1 == ROUNDS)
                    UNROLL for (uint i = 0; i < 4 * FRAGS_N; i++) {
                        sums[m][i / 4][i % 4] = add_now(sums[m][i / 4][i % 4], terms[m][i / 4][i % 4]);
                        terms[m][i / 4][i % 4] = 0;
                    }
#endif
#if QUANTISED
                add_rows(row_sums[m], a[m]);
#endif
            }
