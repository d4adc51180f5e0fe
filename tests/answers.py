"""The reference's answer for a whole layer."""

import numpy as np

from tuner.kernels.reference.convolution import Box, Reference


def convolve(layer, operands, x):
    """Returns the whole output, with `x` and the result in the layer's layout."""
    planar = layer.layout == "nchw"
    pixels = np.moveaxis(x, 1, 3) if planar else x
    reference = Reference(layer, operands, lambda box: pixels[tuple(slice(r.start, r.stop) for r in box)])
    y = reference(Box(range(layer.batch), range(layer.out_height), range(layer.out_width)))
    return np.moveaxis(y, 3, 1) if planar else y
