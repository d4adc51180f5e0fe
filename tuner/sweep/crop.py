"""A smaller stand-in on which a huge layer's candidates are screened."""

from dataclasses import replace

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.target import Target

_OPERATIONS_PER_UNIT = 2 * 10**9  # some tens of milliseconds on a CPU core or a small GPU's
_LEAST_LENGTH = 48  # of output kept along an axis: a whole number of most tiles


def crop(layer: Layer, target: Target) -> Layer:
    """Drops images, then rows, then columns. A layer that is quick enough is its own crop."""
    most = _OPERATIONS_PER_UNIT * target.compute_units
    if layer.operations <= most:
        return layer
    layer = replace(layer, batch=max(1, layer.batch * most // layer.operations))
    for axis, name in enumerate(("height", "width")):
        outputs = getattr(layer, f"out_{name}")
        kept = max(1, outputs * most // layer.operations // _LEAST_LENGTH) * _LEAST_LENGTH
        size = getattr(layer, name) - (outputs - kept) * layer.stride[axis]
        if kept < outputs and size > 0:
            layer = replace(layer, **{name: size})
    return layer
