"""ONNX's Resize and Upsample."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from tuner.compiler.graph import images
from tuner.compiler.graph.builder import MAX_ELEMENTS, Value, as_view
from tuner.compiler.readers.onnx.node import OnnxNode
from tuner.errors import InputError
from tuner.kernels.core.operands import Array

_HALF = Fraction(1, 2)
_CROP = "tf_crop_and_resize"
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resize(node: OnnxNode) -> Value:
    x = node.x
    axes = [range(x.ndim)[axis] for axis in node.attribute("axes", range(x.ndim))]
    sizes, scales = _sizes_and_scales(node, [x.shape[axis] for axis in axes])
    if min(sizes) < 1 or math.prod(sizes) > MAX_ELEMENTS:
        raise InputError(f"it would resize to {sizes}")
    how = "asymmetric" if node.opset < 11 else node.attribute("coordinate_transformation_mode", "half_pixel")
    roi = (how == _CROP and node.numbers(1, "roi")) or [0] * len(axes) + [1] * len(axes)
    shape, taps, outside = list(x.shape), {}, [(0, 0)] * x.ndim
    for axis, new, scale, *ends in zip(axes, sizes, scales, roi[: len(axes)], roi[len(axes) :], strict=True):
        if scale == 1 and ends == [0, 1]:
            continue
        old, shape[axis] = x.shape[axis], new
        places = _places(how, old, new, scale, *map(Fraction, ends))
        if how == _CROP or not node.numbers(3, "sizes"):
            places = _as_float32(places, how)
        slack = old * 2**-23 if how == _CROP else math.inf  # the other modes repeat the edge
        inside = np.flatnonzero((places >= -slack) & (places <= old - 1 + slack))
        if inside.size:
            outside[axis] = int(inside[0]), new - 1 - int(inside[-1])
            taps[axis] = _taps(node, places[inside], old, scale)
        else:
            outside[axis] = new, 0
    fill = node.attribute("extrapolation_value", 0.0)
    if any(before == size for (before, _), size in zip(outside, shape, strict=True)):
        return as_view(np.array(fill, np.float32)).broadcast(tuple(shape))
    return node.graph.pad(images.resize(node.graph, x, taps), outside, fill)


def _sizes_and_scales(node: OnnxNode, olds: list[int]) -> tuple[list[int], list[Fraction]]:
    sizes = node.numbers(3, "sizes")
    if not sizes:  # the product is a float32, as in ONNX Runtime, so that 10 times 0.7 is 7
        given = node.numbers(1 if node.opset < 11 else 2, "scales")
        products = (np.float32(scale) * np.float32(old) for scale, old in zip(given, olds, strict=True))
        return list(map(int, products)), list(map(Fraction, given))
    scales = [Fraction(new, old) for new, old in zip(sizes, olds, strict=True)]
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return sizes, scales
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [math.floor(scale * old + _HALF) for old in olds], [scale] * len(olds)


def _places(how: str, old: int, new: int, scale: Fraction, start: Fraction, end: Fraction) -> Array:
    """Returns where each output lies in the input. Only the last division rounds, so a tie stays a tie."""
    step = 1 / scale
    centred, span = step / 2 - _HALF, (end - start) * (old - 1)
    corners = (start * (old - 1), span / (new - 1)) if new > 1 else (start * (old - 1) + span / 2, step)
    lines = {  # the first place, and the step to the next
        "half_pixel": (centred, step),
        "half_pixel_symmetric": (centred + (old - new * step) / 2, step),
        "pytorch_half_pixel": (centred * (new > 1), step),
        "align_corners": (Fraction(0), corners[1]),
        "asymmetric": (Fraction(0), step),
        "tf_half_pixel_for_nn": (step / 2, step),
        _CROP: corners,
    }
    if how not in lines:
        raise InputError(f"the coordinate_transformation_mode {how} is not supported")
    parts = math.lcm(*(one.denominator for one in lines[how]))
    first, stride = (int(one * parts) for one in lines[how])
    return np.array([(first + at * stride) / parts for at in range(new)])


def _as_float32(places: Array, how: str) -> Array:
    """Rounds as ONNX Runtime does: before half a pixel is subtracted, and then to a half that is very near.

    A scale or a region only comes near the third or the tenth that was meant, so finer digits decide no tie.
    """
    if how == "half_pixel_symmetric":  # ONNX Runtime rounds this several times, and loses exact ties
        return places
    shift = 0.5 if how in ("half_pixel", "pytorch_half_pixel") else 0.0
    rounded = (places + shift).astype(np.float32).astype(np.float64) - shift
    halves = np.floor(rounded) + 0.5
    return np.where(np.abs(rounded - halves) <= 1e-6, halves, rounded)


def _taps(node: OnnxNode, places: Array, size: int, scale: Fraction) -> images.Taps:
    mode = node.choice("mode", "nearest", "linear", "cubic")
    if mode == "nearest":
        early = "ceil" if scale < 1 else "floor"
        rounding = early if node.opset < 11 else node.choice("nearest_mode", *_ROUNDINGS)
        return images.nearest(_ROUNDINGS[rounding](places), size)
    return images.interpolated(
        places,
        size,
        cubic=node.attribute("cubic_coeff_a", -0.75) if mode == "cubic" else None,
        widen=max(float(1 / scale), 1) if node.attribute("antialias") else 1,
        inside_only=node.attribute("exclude_outside"),
    )
