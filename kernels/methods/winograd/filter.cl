// Winograd's filter transform, run once: (out, in, ky, kx) weights become (element, in, out) matrices.
//
// One work-item transforms the taps of one pair of channels. The channel counts are arguments, so that one
// program serves every layer with this tile.
//
// SIZE_Y, SIZE_X    rows and columns of a transformed tile
// ALONG_Y, ALONG_X  ALONG(to, from, step) applies the matrix G of its axis to values that are `step` apart
// KERNEL_Y and KERNEL_X are in common.cl, and IN_TYPE is the weights' type.

KERNEL void winograd_filter(__global float *restrict filters, __global const IN_TYPE *restrict weights,
                            int inputs, int outputs)
{
    const uint pair = GLOBAL_INDEX;
    if (pair >= inputs * outputs)
        return;
    weights += (pair % outputs * inputs + pair / outputs) * (KERNEL_Y * KERNEL_X);
    float taps[KERNEL_Y * KERNEL_X], halfway[SIZE_Y * KERNEL_X];
    UNROLL for (uint i = 0; i < KERNEL_Y * KERNEL_X; i++)
        taps[i] = READ(IN_TYPE, 1, weights + i);
    UNROLL for (uint x = 0; x < KERNEL_X; x++)
        ALONG_Y(halfway + x, taps + x, KERNEL_X)
    UNROLL for (uint y = 0; y < SIZE_Y; y++) {
        float row[SIZE_X];
        ALONG_X(row, halfway + y * KERNEL_X, 1)
        UNROLL for (uint x = 0; x < SIZE_X; x++)
            filters[(y * SIZE_X + x) * inputs * outputs + pair] = row[x];
    }
}
