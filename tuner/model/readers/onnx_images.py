"""ONNX's convolutions, pooling and resizing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tuner.errors import InputError
from tuner.kernels.core.layer import same_padding
from tuner.kernels.core.operands import Array
from tuner.kernels.core.tensor import ceil_div
from tuner.model.graph import images
from tuner.model.graph.builder import MAX_ELEMENTS, Tensor
from tuner.model.graph.convolutions import Window, convolve, convolve_transposed
from tuner.model.readers.onnx_node import Node
from tuner.sources.geometry import span

_SAME = ("SAME_UPPER", "SAME_LOWER")
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def conv(node: Node) -> Tensor:
    weights = node.input(1)
    window = _window(node, weights.shape[2:])
    return _with_bias(node, convolve(node.graph, node.x, weights, window, node.attribute("group", 1)))


def conv_transpose(node: Node) -> Tensor:
    x, weights, mode = node.x, node.input(1), node.attribute("auto_pad")
    window, axes = _window(node, weights.shape[2:]), x.ndim - 2
    wanted, padding = node.attribute("output_shape"), []
    if not wanted and mode in _SAME:
        wanted = np.multiply(x.shape[2:], window.stride).tolist()
    for axis, extra in enumerate(node.attribute("output_padding", [0] * axes)):
        before, after = window.padding[axis]
        if wanted:
            whole = (x.shape[2 + axis] - 1) * window.stride[axis] + span(
                weights.shape[2 + axis], window.dilation[axis]
            )
            total = whole + extra - wanted[axis - axes]
            before = max(total + (mode != "SAME_UPPER"), 0) // 2
            after = total - before
        padding.append((before, after - extra))
    window = replace(window, padding=padding)
    return _with_bias(node, convolve_transposed(node.graph, x, weights, window, node.attribute("group", 1)))


def pool(node: Node, *, average: bool) -> Tensor:
    kernel = node.attribute("kernel_shape")
    window = _window(node, kernel)
    counted = window.padding if node.attribute("count_include_pad") else [(0, 0)] * len(kernel)
    if node.attribute("ceil_mode") and node.attribute("auto_pad") not in _SAME:
        padding = []
        for axis, (before, after) in enumerate(window.padding):
            size, stride = before + node.x.shape[2 + axis], window.stride[axis]
            reach = span(kernel[axis], window.dilation[axis])
            last = ceil_div(size + after - reach, stride)
            last -= last * stride >= size  # no window starts in the padding after the input
            padding.append((before, max(last * stride + reach - size, 0)))
        overhangs = any(new[1] > old[1] for new, old in zip(padding, window.padding, strict=True))
        if overhangs and node.attribute("count_include_pad") and max(window.dilation) > 1:
            raise InputError(
                "with ceil_mode, count_include_pad and dilations together, ONNX's tests and ONNX Runtime "
                "disagree on its result"
            )
        window = replace(window, padding=padding)
    if average:
        return images.average_pool(node.graph, node.x, kernel, window, counted)
    return images.max_pool(node.graph, node.x, kernel, window)


def resize(node: Node) -> Tensor:
    x, early = node.x, node.opset < 11
    axes = [range(x.ndim)[axis] for axis in node.attribute("axes", range(x.ndim))]
    olds = np.array([x.shape[axis] for axis in axes], np.float32)
    if sizes := node.numbers(3, "sizes"):
        scales = np.array(sizes, np.float32) / olds
        if (policy := node.attribute("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales[:] = scales.min() if policy == "not_larger" else scales.max()
            sizes = np.floor(scales * olds + 0.5)
    else:
        scales = np.array(node.numbers(1 if early else 2, "scales"), np.float32)
        sizes = np.floor(scales * olds)
    if min(sizes) < 1 or math.prod(map(float, sizes)) > MAX_ELEMENTS:
        raise InputError(f"it would resize to {[int(size) for size in sizes]}")
    mode, taps = node.attribute("mode", "nearest"), {}
    for axis, size, scale in zip(axes, map(int, sizes), scales, strict=True):
        old = x.shape[axis]
        if scale == 1:
            continue
        how = "asymmetric" if early else node.attribute("coordinate_transformation_mode", "half_pixel")
        places = _places(how, old, size, scale)
        if mode == "nearest":
            rounding = (
                ("ceil" if scale < 1 else "floor")
                if early
                else node.attribute("nearest_mode", "round_prefer_floor")
            )
            taps[axis] = images.nearest(_ROUNDINGS[rounding](places), old)
        else:
            taps[axis] = images.interpolated(
                places,
                old,
                cubic=node.attribute("cubic_coeff_a", -0.75) if mode == "cubic" else None,
                widen=max(1 / float(scale), 1) if node.attribute("antialias") else 1,
                inside_only=node.attribute("exclude_outside"),
            )
    return images.resize(node.graph, x, taps)


def _places(how: str, old: int, new: int, scale: np.float32) -> Array:
    """Where each output lies in the input. As in ONNX Runtime, this is float32, which decides ties."""
    at = np.arange(new, dtype=np.float32)
    centred = (at + 0.5) / scale - 0.5
    places = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + old / 2 * (1 - new / (scale * old)),
        "pytorch_half_pixel": centred * (new > 1),
        "align_corners": at * (old - 1) / max(new - 1, 1),
        "asymmetric": at / scale,
        "tf_half_pixel_for_nn": (at + 0.5) / scale,
    }
    if how not in places:
        raise InputError(f"the coordinate_transformation_mode {how} is not supported")
    return places[how]


def _window(node: Node, kernel: Sequence[int]) -> Window:
    axes, mode = len(kernel), node.attribute("auto_pad")
    stride, dilation = (node.attribute(name) or [1] * axes for name in ("strides", "dilations"))
    if mode in _SAME:
        pads = same_padding(node.x.shape[2:], kernel, stride, dilation, odd_first=mode == "SAME_LOWER")
        return Window(stride, dilation, list(zip(pads[::2], pads[1::2], strict=True)))
    pads = (mode != "VALID" and node.attribute("pads")) or (0,) * 2 * axes
    return Window(stride, dilation, list(zip(pads[:axes], pads[axes:], strict=True)))


def _with_bias(node: Node, y: Tensor) -> Tensor:
    bias = node.optional(2)
    return (
        y if bias is None else node.graph.apply("add", y, node.graph.reshape(bias, (-1, *[1] * (y.ndim - 2))))
    )
