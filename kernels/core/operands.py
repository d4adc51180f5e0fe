"""The values that go with a layer, and the `epilogue` buffer that carries them to the kernels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.errors import InputError
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.source import HEADER_WORDS
from tuner.kernels.core.tensor import ELEMENTS

Array = NDArray[Any]


@dataclass(frozen=True, kw_only=True)
class Quantisation:
    """A real value is scale * (stored value - zero point). `weight_scale` may have one entry a channel."""

    input_scale: float
    weight_scale: Any
    output_scale: float
    input_zero_point: int = 0
    weight_zero_point: int = 0
    output_zero_point: int = 0

    def multipliers(self, channels: int) -> Array:
        """Returns input scale times weight scale over output scale, in float32, for each channel."""
        product = np.float32(self.input_scale) * np.asarray(self.weight_scale, np.float32)
        return np.broadcast_to(product / np.float32(self.output_scale), (channels,))

    def output_range(self, layer: Layer) -> tuple[int, int]:
        """Returns the stored values that the type and the activation leave."""
        limits = np.iinfo(ELEMENTS[layer.dtype])
        low = self.output_zero_point if layer.activation in ("relu", "relu6") else limits.min
        six = self.output_zero_point + math.floor(6 / self.output_scale + 0.5)
        return low, min(six, limits.max) if layer.activation == "relu6" else limits.max


@dataclass(frozen=True)
class Operands:
    """`slopes` has one entry for each output channel when the activation is leaky_relu or prelu."""

    weights: Array
    bias: Array | None = None
    slopes: Array | None = None
    quantisation: Quantisation | None = None

    def epilogue(self, layer: Layer) -> Array:
        """For floats, it holds a row of biases and a row of slopes.

        Quantised: a header of three zero points, the output's range and zeros; then rows of biases, of
        multipliers and of exponents, and those two again for negative sums, with the slope folded in.
        """
        zeros = np.zeros(layer.out_channels)
        bias = zeros if self.bias is None else self.bias
        slopes = zeros if self.slopes is None else self.slopes
        if (scales := self.quantisation) is None:
            return np.array([bias, slopes], np.float32)
        points = (scales.input_zero_point, scales.weight_zero_point, scales.output_zero_point)
        header = (*points, *scales.output_range(layer))
        multipliers = scales.multipliers(layer.out_channels)
        rows = (bias, *fixed_point(multipliers), *fixed_point(multipliers * slopes.astype(np.float32)))
        return np.concatenate([header + (0,) * (HEADER_WORDS - len(header)), *rows]).astype(np.int32)


def fixed_point(multipliers: Array) -> tuple[Array, Array]:
    """Gives each a 31-bit fraction and a power of two. Powers past 31 either way change no result."""
    fraction, exponent = np.frexp(multipliers.astype(np.float64))
    whole = np.minimum(np.round(fraction * 2**31), 2**31 - 1).astype(np.int64)  # exact for a float32
    return np.where(exponent < -31, 0, whole), np.clip(exponent, -31, 31).astype(np.int64)


def checked_array(what: str, value: Any, shape: tuple[int, ...], *elements: str) -> Array:
    """`value` as a contiguous array, if it has this shape and one of these element types."""
    array = np.asarray(value)
    if array.shape != shape or array.dtype not in [np.dtype(element) for element in elements]:
        given = "None" if value is None else f"{array.dtype} of shape {array.shape}"
        raise InputError(f"{what} must be {' or '.join(elements)} of shape {shape}, not {given}")
    return np.ascontiguousarray(array)


def checked_operands(
    layer: Layer, weights: Any, bias: Any, slope: Any, quantisation: Quantisation | None
) -> Operands:
    """Returns a caller's values, or raises InputError with what was expected and what was given."""
    element, channels = ELEMENTS[layer.dtype], layer.out_channels
    if layer.quantised != (quantisation is not None):
        needs = "needs" if layer.quantised else "takes no"
        raise InputError(f"a layer of type {layer.dtype} {needs} input_scale, weight_scale and output_scale")
    elements = ("uint8", "int8") if layer.quantised else (element,)
    weights = checked_array("weights", weights, layer.weight_shape, *elements)
    if quantisation is not None:
        weights, quantisation = _checked_quantisation(weights, quantisation, element)
    if layer.bias:
        bias = checked_array("bias", bias, (channels,), "int32" if layer.quantised else element)
    elif bias is not None:
        raise InputError("a bias was given, but the layer has bias=False")
    slopes = None
    if layer.activation in ("leaky_relu", "prelu"):
        if slope is None and layer.activation == "prelu":
            raise InputError(f"prelu needs slope=, one number or {channels}")
        slopes = _per_channel("slope", 0.01 if slope is None else slope, channels)
    elif slope is not None:
        raise InputError(f"a slope was given, but the layer's activation is {layer.activation}")
    return Operands(weights.copy(), None if bias is None else bias.copy(), slopes, quantisation)


def _per_channel(what: str, value: Any, channels: int) -> Array:
    array = np.asarray(value)
    if (
        array.dtype.kind not in "fiu"
        or array.shape not in ((), (1,), (channels,))
        or not np.isfinite(array).all()
    ):
        sizes = "one finite number" + (f" or {channels}" if channels > 1 else "")
        raise InputError(f"{what} must be {sizes}, not {array.dtype} of shape {array.shape}")
    return np.broadcast_to(array.astype(np.float32), (channels,))


def _checked_quantisation(weights: Array, given: Quantisation, element: str) -> tuple[Array, Quantisation]:
    """Returns the same real values as the kernels take them: in the layer's type, with plain zero points."""
    channels = len(weights)
    points = _zero_points("weight_zero_point", given.weight_zero_point, weights.dtype.name, channels)
    weights, weight_zero_point = _with_one_zero_point(weights, points, element)
    return weights, Quantisation(
        input_scale=_scales("input_scale", given.input_scale)[0],
        weight_scale=_scales("weight_scale", given.weight_scale, channels),
        output_scale=_scales("output_scale", given.output_scale)[0],
        input_zero_point=_zero_points("input_zero_point", given.input_zero_point, element).item(),
        weight_zero_point=weight_zero_point,
        output_zero_point=_zero_points("output_zero_point", given.output_zero_point, element).item(),
    )


def _scales(what: str, value: Any, channels: int = 1) -> Array:
    if (_per_channel(what, value, channels) <= 0).any():
        raise InputError(f"{what} must be above zero, not {np.min(value)}")
    return np.array(value).ravel()


def _zero_points(what: str, value: Any, element: str, channels: int = 1) -> Array:
    array, limits = np.asarray(value), np.iinfo(element)
    if array.shape not in ((), (1,), (channels,)):
        sizes = "one number" + (f" or {channels}" if channels > 1 else "")
        raise InputError(f"{what} must be {sizes}, not an array of shape {array.shape}")
    for point in array.ravel().tolist():
        if not isinstance(point, int) or not limits.min <= point <= limits.max:
            raise InputError(
                f"{what} must be a whole number from {limits.min} to {limits.max} for {element}, "
                f"not {point!r}"
            )
    return array.astype(np.int16).ravel()


def _with_one_zero_point(weights: Array, points: Array, element: str) -> tuple[Array, int]:
    """Shifts each channel's weights together with its zero point, which changes no product."""
    centred, limits = weights - points.reshape(-1, 1, 1, 1), np.iinfo(element)
    low, high = int(centred.min(initial=0)), int(centred.max(initial=0))
    if high - low > limits.max - limits.min:
        raise InputError(
            f"the kernels take one weight_zero_point, and these weights less their channels' span {low} to "
            f"{high}, more than 8 bits hold; quantise the weights symmetrically, or with one zero point"
        )
    point = min(max(int(points[0]), limits.min - low), limits.max - high)
    return (centred + point).astype(element), point
