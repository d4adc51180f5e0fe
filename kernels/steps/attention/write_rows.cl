// Adds up what the PARTS warps of the same queries have made of their keys, and stores it in long vectors.
//
// Takes `outputs` and `largest`, and overwrites `memory`. The macros are in mma.cl, layout.cl, operands.cl and common.cl.

// A row of outputs is followed by its largest score, and by the total of its weights.
#define KEPT(part, row) ((__local float *)memory + ((part) * GROUP_QUERIES + (row)) * (16 * WIDE + 8))
#define OF_ROW (VALUE_DEPTH / OUT_WIDTH)
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (uint r = 0; r < 2 * FRAGMENTS; r++) {
        const uint f = r / 2, low = r % 2;
        __local float *row = KEPT(part, QUERY(f, low) - group_first);
        UNROLL for (uint block = 0; block <= 2 * WIDE; block++)
            LOCAL_VEC(2, row + 8 * block + pair) =
                (float2)(block < 2 * WIDE ? outputs[f][block][2 * low] : largest[f][low], outputs[f][block][2 * low + 1]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    ROLLED for (uint own = LOCAL_INDEX; own < MIN(GROUP_QUERIES, QUERIES - group_first) * OF_ROW; own += ITEMS) {
        const uint row = own / OF_ROW, column = own % OF_ROW * OUT_WIDTH;
        float top = -INFINITY, total = 0.0f;
        VEC(float, OUT_WIDTH) values = 0.0f;
        UNROLL for (uint from = 0; from < PARTS; from++)
            top = fmax(top, KEPT(from, row)[16 * WIDE]);
        UNROLL for (uint from = 0; from < PARTS; from++) {
            const float2 ends = LOCAL_VEC(2, KEPT(from, row) + 16 * WIDE);
            const float fading = PARTS > 1 ? quick_exp(ends.x - (top == -INFINITY ? 0.0f : top)) : 1.0f;
            total += ends.y * fading;
            values += LOCAL_VEC(OUT_WIDTH, KEPT(from, row) + column) * fading;
        }
        values = NAN_IS_ZERO && !(total > 0.0f) ? 0.0f : values * native_recip(total);
        const uint at = ROW(batch, group_first + row) * VALUE_DEPTH + column;
        store(out, finish(values, at, 0, tensors), at, tensors);
    }
