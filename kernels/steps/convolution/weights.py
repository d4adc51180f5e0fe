"""Rounding a layer's weights to the type that its kernels read."""

import numpy as np

from tuner.kernels.core.operands import Array

_SMALL = 1 << 16  # weights


def rounded_weights(weights: Array, element: str) -> Array:
    rounded = np.ascontiguousarray(weights, element)
    if element != "float16" or weights.size > _SMALL or weights.ndim != 4 or weights[0, 0].size == 1:
        return rounded
    # Neighbouring pixels are alike, so what counts most is each filter's sum. Its smallest weight has the
    # finest steps, and takes up what the rounding lost. Large layers average their errors out anyway.
    filters = rounded.reshape(-1, weights[0, 0].size).copy()
    smallest = np.arange(len(filters)), np.abs(filters).argmin(axis=1)
    filters[smallest] += (weights.astype(np.float32) - rounded).reshape(filters.shape).sum(axis=1)
    return filters.reshape(weights.shape)
