"""Measures how alike two problems are, for starting one from the other's tuned parameters."""

import math
from functools import lru_cache

from tuner.kernels.core.problem import Problem, layer_of


@lru_cache(maxsize=8192)
def coordinates(problem: Problem) -> tuple[float, ...]:
    """Returns a point that lies about as far from another of its kind as the doublings that separate them."""
    if not (layer := layer_of(problem)):
        return math.log2(problem.output_size), 2 * math.log2(problem.operations / problem.output_size)
    depthwise = layer.groups > 1 and layer.group_in_channels == 1
    return (
        math.log2(layer.batch * layer.out_height * layer.out_width),
        0.3 * math.log2(layer.out_width),
        math.log2(layer.group_out_channels),
        0.8 * math.log2(layer.group_in_channels),
        0.5 * math.log2(layer.groups),
        0.7 * math.log2(layer.kernel[0]),
        0.7 * math.log2(layer.kernel[1]),
        0.5 * math.log2(layer.stride[0] * layer.stride[1]),
        0.3 * math.log2(layer.dilation[0] * layer.dilation[1]),
        4.0 * depthwise,
        1.0 * (layer.group_in_channels % 4 > 0),  # rules out vector loads
        1.0 * (layer.group_out_channels % 4 > 0),
        2.0 * (layer.layout == "nchw"),
        1.0 * (layer.dtype != "f32"),
        2.0 * layer.quantised,
    )
