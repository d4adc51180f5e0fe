// Reads the left operands of a batch of rounds, and starts their products.
//
// Takes `rows`, and `first`, `chunk_at` and `right` from reduce.cl. Leaves the products on their way to `terms`. For
// 8 bits, it also adds the left values to `row_sums`. The macros are in wgmma.cl, tile.cl, gather.cl and common.cl.

#define EACH_OPERAND UNROLL for (uint i = 0; i < BATCH; i++) UNROLL for (uint m = 0; m < FRAGS_M; m++) if (first + i < ROUNDS)
#define SETTLED(a) (uint4)(settled(a.x), settled(a.y), settled(a.z), settled(a.w))
                uint4 a[BATCH][FRAGS_M];
                EACH_OPERAND
                    a[i][m] = load_fragment(memory, rows[m] + chunk_at + own_piece_at(2 * (first + i), lane / 16));
#if CORRECTED
                uint4 rests[BATCH][FRAGS_M];
                EACH_OPERAND {
                    const uint4 rest = left_rests(a[i][m]), lead = left_operands(a[i][m]);
                    rests[i][m] = SETTLED(rest);
                    a[i][m] = SETTLED(lead);
                }
#elif QUANTISED
                EACH_OPERAND
                    add_rows(row_sums[m], a[i][m]);
#endif
                OPEN_PRODUCTS;
                EACH_OPERAND {
                    const uint at = RIGHT_AT(right.buffer) + (first + i) * ROUND_BYTES;
#if CORRECTED
                    wgmma_bfloat(terms[m][0], rests[i][m], memory, at + ROUND_BYTES / 2, first + i > 0);
#endif
                    PASTE(wgmma_, IN_TYPE)(terms[m][0], a[i][m], memory, at, true);
                }
                CLOSE_PRODUCTS;
