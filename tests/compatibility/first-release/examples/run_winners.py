"""Runs every layer of an exported table with its winning kernels, and compares one output pixel with NumPy.

tuner sweep srgan && tuner export --format json -o table.json
python examples/run_winners.py table.json
"""

import sys

import numpy as np

from tuner import Convolution, Table

table = Table.load(sys.argv[1])
rng = np.random.default_rng(0)
for layer in table.measured:
    if layer.dtype != "f32" or layer.groups > 1 or layer.activation:
        continue  # the check below is kept short
    x = rng.random(layer.input_shape, np.float32)
    weights = rng.random(layer.weight_shape, np.float32)
    bias = rng.random(layer.out_channels, np.float32) if layer.bias else None

    conv = Convolution(layer, weights, bias, table=table)
    y = conv(x)

    if layer.layout == "nchw":
        x, y = x.transpose(0, 2, 3, 1), y.transpose(0, 2, 3, 1)
    top, bottom, left, right = layer.padding
    corner = np.pad(x[0, : layer.span[0], : layer.span[1]], [(top, bottom), (left, right), (0, 0)])
    window = corner[: layer.span[0] : layer.dilation[0], : layer.span[1] : layer.dilation[1]]
    expected = np.einsum("hwc,kchw->k", window, weights) + (0 if bias is None else bias)
    np.testing.assert_allclose(y[0, 0, 0], expected, rtol=1e-3, atol=1e-4)
    print(f"{layer.describe()}: {conv.choice.method}, {conv.choice.source}, {conv.choice.time_us:.1f} us")
