// Reads the operands of one round from local memory.
//
// Takes `rows`, and `round`, `own_piece`, `left` and `right` from reduce.cl. Leaves the warp's fragments of the
// left matrix in `a` and those of the right in `b`. The macros are in tile.cl and gather.cl.

            const uint first = 2 * WARPS_K * round;
            const uint piece = own_piece_at(first, own_piece);
            uint4 a[FRAGS_M];
            uint2 b[FRAGS_N];
            UNROLL for (uint m = 0; m < FRAGS_M; m++)
                a[m] = load_fragment(memory, rows[m] + left + piece);
            UNROLL for (uint n = 0; n < FRAGS_N; n += 1 + PAIRED) {
#if PAIRED
                const uint4 both = *(__local const uint4 *)(right + first * 16 * BLOCK_N + n * 256);
                b[n] = both.lo;
                b[n + 1] = both.hi;
#else
                b[n] = *(__local const uint2 *)(right + first * 16 * BLOCK_N + n * 256);
#endif
            }
