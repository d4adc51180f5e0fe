"""Writes weights.bin, input.bin and expected.bin for main.cpp: random values, and NumPy's answer."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

rng = np.random.default_rng(0)


def draw(scale, *shape):
    return rng.normal(0, scale, shape).astype(np.float32)


def convolve(image, weights, bias):
    windows = sliding_window_view(np.pad(image, ((1, 1), (1, 1), (0, 0))), (3, 3), axis=(0, 1))
    return np.tensordot(windows.astype(np.float64), weights, axes=([2, 3, 4], [1, 2, 3])) + bias


x = draw(1, 24, 24, 64)
weights1, bias1, slopes = draw(0.04, 64, 64, 3, 3), draw(0.1, 64), draw(0.2, 64)
weights2, bias2 = draw(0.04, 64, 64, 3, 3), draw(0.1, 64)
hidden = convolve(x, weights1, bias1)
y = convolve(np.where(hidden < 0, hidden * slopes, hidden), weights2, bias2)

np.concatenate([one.ravel() for one in (weights1, bias1, slopes, weights2, bias2)]).tofile("weights.bin")
x.tofile("input.bin")
y.astype(np.float32).tofile("expected.bin")
