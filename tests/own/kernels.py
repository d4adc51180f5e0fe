"""Users' methods, as short as a test can have them."""

import numpy as np

from tuner import KernelMethod

SOURCE = """
#define IS_half 1
#define IS_float 0
#define IS_(type) IS_##type
#define IS(type) IS_(type)
#define IS_HALF IS(ELEMENT)
#define LOAD(p, i) (IS_HALF ? vload_half(i, (__global const half *)p) : ((__global const float *)p)[i])
#define AT(n, y, x, c, H, W, C) (NCHW ? ((n * C + c) * H + y) * W + x : ((n * H + y) * W + x) * C + c)
#ifndef WEIGHT
#define WEIGHT (((k * IN_CHANNELS + c) * KERNEL_H + ky) * KERNEL_W + kx)
#endif
__kernel void conv(__global void *output, __global void *input, __global void *weights, __global void *bias)
{
    const int x = get_global_id(0), y = get_global_id(1);
    const int k = get_global_id(2) % OUT_CHANNELS, n = get_global_id(2) / OUT_CHANNELS;
    if (x >= OUT_WIDTH || y >= OUT_HEIGHT) return;
    float sum = LOAD(bias, k);
    for (int c = 0; c < IN_CHANNELS; c++)
        for (int ky = 0; ky < KERNEL_H; ky++)
            for (int kx = 0; kx < KERNEL_W; kx++) {
                const int iy = y * STRIDE_H + ky - PAD_TOP, ix = x * STRIDE_W + kx - PAD_LEFT;
                if (iy >= 0 && iy < HEIGHT && ix >= 0 && ix < WIDTH)
                    sum += LOAD(input, AT(n, iy, ix, c, HEIGHT, WIDTH, IN_CHANNELS)) * LOAD(weights, WEIGHT);
            }
    const int at = AT(n, y, x, k, OUT_HEIGHT, OUT_WIDTH, OUT_CHANNELS);
    /* before the store */
    if (IS_HALF) vstore_half(sum, at, (__global half *)output);
    else ((__global float *)output)[at] = sum;
}
"""


def before_the_store(code):
    return SOURCE.replace("/* before the store */", code)


def plain(name="mine", **changes):
    given = {
        "source": SOURCE,
        "function": "conv",
        "parameters": {"LX": [4, 1, 2], "LY": [1, 2]},
        "applies": lambda layer: layer.groups == 1 and layer.dilation == (1, 1),
        "launch": lambda layer, p: (
            (layer.out_width, layer.out_height, layer.batch * layer.out_channels),
            (p.get("LX", 2), p.get("LY", 2), 1),
        ),
    }
    return KernelMethod(name, **given | changes)


def reordering():
    """Its output channels are padded to blocks of four, which come last."""

    def blocked(layer, p, w):
        padded = np.pad(w, [(0, -len(w) % 4), (0, 0), (0, 0), (0, 0)])
        return padded.reshape(-1, 4, *w.shape[1:]).transpose(0, 3, 4, 2, 1)

    index = "((((k / 4 * KERNEL_H + ky) * KERNEL_W + kx) * IN_CHANNELS + c) * 4 + k % 4)"
    return plain("reordering", source=f"#define WEIGHT {index}\n{SOURCE}", weights=blocked)


def two_launches():
    """For 1x1 layers in f32 and NHWC: the products go through the workspace."""
    args = "__global float *y, __global float *x, __global float *w, __global float *b, __global float *work"
    source = f"""
    __kernel void multiply({args}) {{
        const int c = get_global_id(0), k = get_global_id(1), pixel = get_global_id(2);
        work[(pixel * OUT_CHANNELS + k) * IN_CHANNELS + c] =
            x[pixel * IN_CHANNELS + c] * w[k * IN_CHANNELS + c];
    }}
    __kernel void add({args}) {{
        float sum = b[get_global_id(0) % OUT_CHANNELS];
        for (int c = 0; c < IN_CHANNELS; c++) sum += work[get_global_id(0) * IN_CHANNELS + c];
        y[get_global_id(0)] = ACTIVATE(sum);
    }}"""

    def launch(layer, p):
        pixels = layer.batch * layer.height * layer.width
        return [
            ((layer.in_channels, layer.out_channels, pixels), (1, 1, 1)),
            (pixels * layer.out_channels, 1),
        ]

    return KernelMethod(
        "two", source, ["multiply", "add"], launch=launch, workspace=lambda layer, p: 2 * layer.operations
    )
