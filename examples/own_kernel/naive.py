"""A plain convolution kernel as a method of its own: `tuner sweep resnet50 --method naive.py`."""

from tuner import KernelMethod

SOURCE = """
// A work-item computes PIXELS neighbours in a row, for CHANNELS output channels. Tensors are NHWC.
__kernel void conv(__global float *output, __global const float *input,
                   __global const float *weights, __global const float *bias)
{
    const int k0 = get_global_id(0) * CHANNELS, x0 = get_global_id(1) * PIXELS;
    const int n = get_global_id(2) / OUT_HEIGHT, y = get_global_id(2) % OUT_HEIGHT;
    if (k0 >= OUT_CHANNELS || x0 >= OUT_WIDTH)
        return;
    float sums[PIXELS][CHANNELS] = {{0}};
    for (int ky = 0; ky < KERNEL_H; ky++)
        for (int kx = 0; kx < KERNEL_W; kx++)
            for (int c = 0; c < IN_CHANNELS; c++)
                for (int p = 0; p < PIXELS; p++) {
                    const int in_y = y * STRIDE_H + ky - PAD_TOP, in_x = (x0 + p) * STRIDE_W + kx - PAD_LEFT;
                    const bool inside = in_y >= 0 && in_y < HEIGHT && in_x >= 0 && in_x < WIDTH;
                    const int pixel = (n * HEIGHT + in_y) * WIDTH + in_x;
                    const float value = inside ? input[pixel * IN_CHANNELS + c] : 0;
                    const int tap = (ky * KERNEL_W + kx) * IN_CHANNELS + c;
                    for (int k = 0; k < CHANNELS; k++)
                        sums[p][k] += value * weights[tap * OUT_CHANNELS + k0 + k];
                }
    for (int p = 0; p < PIXELS && x0 + p < OUT_WIDTH; p++)
        for (int k = 0; k < CHANNELS; k++)
            output[((n * OUT_HEIGHT + y) * OUT_WIDTH + x0 + p) * OUT_CHANNELS + k0 + k] =
                ACTIVATE(sums[p][k] + bias[k0 + k]);
}
"""

naive = KernelMethod(
    name="naive",
    source=SOURCE,
    function="conv",
    parameters={"CHANNELS": [1, 2, 4, 8, 16], "PIXELS": [1, 2, 4], "LX": [1, 4, 16], "LY": [1, 4]},
    applies=lambda layer: (
        (layer.groups, layer.dilation, layer.dtype, layer.layout) == (1, (1, 1), "f32", "nhwc")
    ),
    valid=lambda layer, p: layer.out_channels % p["CHANNELS"] == 0,
    weights=lambda layer, p, w: w.transpose(2, 3, 1, 0),  # output channels last, so that they are neighbours
    launch=lambda layer, p: (
        (
            layer.out_channels // p["CHANNELS"],
            -(-layer.out_width // p["PIXELS"]),
            layer.batch * layer.out_height,
        ),
        (p["LX"], p["LY"], 1),
    ),
)

METHODS = [naive]
