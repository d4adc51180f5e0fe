// Adds up what the PARTS warps of the same queries have made of their keys. Only the first of them goes on.
//
// Takes `outputs`, `largest` and `total`, and overwrites `memory`. The macros are in mma.cl.

#define KEPT(part, f, i) ((__local float4 *)memory)[(((((part) - 1) * WARPS + warp) * FRAGMENTS + (f)) * (2 * WIDE + 1) + (i)) * 32 + lane]
    barrier(CLK_LOCAL_MEM_FENCE);
    if (part > 0)
        UNROLL for (uint f = 0; f < FRAGMENTS; f++) {
            KEPT(part, f, 2 * WIDE) = (float4)(largest[f][0], largest[f][1], total[f][0], total[f][1]);
            UNROLL for (uint i = 0; i < 2 * WIDE; i++)
                KEPT(part, f, i) = (float4)(outputs[f][i][0], outputs[f][i][1], outputs[f][i][2], outputs[f][i][3]);
        }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (part > 0)
        return;
    UNROLL for (uint f = 0; f < FRAGMENTS; f++) {
        float2 top = (float2)(largest[f][0], largest[f][1]);
        UNROLL for (uint other = 1; other < PARTS; other++)
            top = fmax(top, KEPT(other, f, 2 * WIDE).lo);
        top = top == -INFINITY ? 0.0f : top;
        const float own[2] = {quick_exp(largest[f][0] - top.x), quick_exp(largest[f][1] - top.y)};
        UNROLL for (uint low = 0; low < 2; low++)
            total[f][low] *= own[low];
        UNROLL for (uint i = 0; i < 8 * WIDE; i++)
            outputs[f][i / 4][i % 4] *= own[i / 2 % 2];
        UNROLL for (uint other = 1; other < PARTS; other++) {
            const float4 theirs = KEPT(other, f, 2 * WIDE);
            const float2 fading = (float2)(quick_exp(theirs.x - top.x), quick_exp(theirs.y - top.y));
            total[f][0] += theirs.z * fading.x;
            total[f][1] += theirs.w * fading.y;
            UNROLL for (uint i = 0; i < 2 * WIDE; i++) {
                float4 terms = KEPT(other, f, i) * fading.xxyy;
                UNROLL for (uint j = 0; j < 4; j++)
                    outputs[f][i][j] += LANE(terms, j);
            }
        }
    }
