"""ONNX's convolutions and pooling."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tuner.compiler.graph import formulas, images
from tuner.compiler.graph.builder import Value
from tuner.compiler.graph.convolutions import convolve, convolve_transposed
from tuner.compiler.graph.quantised import Multiplication, multiply
from tuner.compiler.graph.window import Window
from tuner.compiler.readers.onnx.node import OnnxNode
from tuner.errors import InputError
from tuner.kernels.core.layer import span
from tuner.kernels.core.tensor import ceil_div

_SAME = ("SAME_UPPER", "SAME_LOWER")


def conv(node: OnnxNode) -> Value:
    weights = node.input(1)
    window = window_of(node, weights.shape[2:])
    run = partial(convolve, node.graph, window=window, groups=(groups := node.attribute("group", 1)))
    return _with_bias(
        node, multiply(node.graph, Multiplication(run, 0, weights.ndim - 2, groups), node.x, weights)
    )


def conv_transpose(node: OnnxNode) -> Value:
    x, weights, mode = node.x, node.input(1), node.attribute("auto_pad")
    window, axes = window_of(node, weights.shape[2:]), x.ndim - 2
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
    run = partial(
        convolve_transposed, node.graph, window=window, groups=(groups := node.attribute("group", 1))
    )
    return _with_bias(node, multiply(node.graph, Multiplication(run, 1, axes, groups), x, weights))


def global_average_pool(node: OnnxNode) -> Value:
    return formulas.mean(node.graph, node.x, range(2, node.x.ndim), keep=True)


def pool(node: OnnxNode, *, average: bool) -> Value:
    kernel, ceil = node.attribute("kernel_shape"), node.attribute("ceil_mode")
    stated = window = window_of(node, kernel)
    if node.attribute("auto_pad") not in _SAME:
        window = replace(stated, padding=_padding_reached(node.x.shape[2:], kernel, stated, ceil=ceil))
    if not average:
        return images.max_pool(node.graph, node.x, kernel, window)
    if not node.attribute("count_include_pad"):
        return images.average_pool(node.graph, node.x, kernel, window, [(0, 0)] * len(kernel))
    overhangs = any(new[1] > old[1] for new, old in zip(window.padding, stated.padding, strict=True))
    if overhangs and ceil and max(window.dilation) > 1:
        raise InputError(
            "with ceil_mode, count_include_pad and dilations together, ONNX's tests and ONNX Runtime "
            "disagree on its result"
        )
    # Without ceil_mode only ONNX Runtime has windows that overhang, and it counts them whole before set 19.
    counted = stated if ceil or node.opset >= 19 else window
    return images.average_pool(node.graph, node.x, kernel, window, counted.padding)


def _padding_reached(
    sizes: Sequence[int], kernel: Sequence[int], window: Window, *, ceil: bool
) -> list[tuple[int, int]]:
    """Returns the padding that ends where the last window does.

    As in ONNX Runtime, a window that is larger than the padded input by less than a stride gives one output.
    """
    padding = []
    for axis, (before, after) in enumerate(window.padding):
        size, stride = before + sizes[axis], window.stride[axis]
        reach = span(kernel[axis], window.dilation[axis])
        room = size + after - reach
        if room <= -stride:
            raise InputError(f"a window of {reach} leaves no output from the padded input's {size + after}")
        last = ceil_div(room, stride) if ceil else max(room, 0) // stride
        if ceil and last * stride >= size:  # no window starts in the padding after the input
            last -= 1
        padding.append((before, max(last * stride + reach - size, 0)))
    return padding


def window_of(node: OnnxNode, kernel: Sequence[int]) -> Window:
    axes, mode = len(kernel), node.choice("auto_pad", "NOTSET", "VALID", *_SAME)
    if axes != node.x.ndim - 2:
        raise InputError(f"a kernel of {axes} axes does not go with an input of rank {node.x.ndim}")
    if (stated := node.attribute("kernel_shape")) and stated != list(kernel):
        raise InputError(f"its kernel_shape is {stated}, but its weights have {list(kernel)}")
    stride, dilation = (node.attribute(name) or [1] * axes for name in ("strides", "dilations"))
    if mode in _SAME:
        return Window.same(node.x.shape[2:], kernel, stride, dilation, odd_first=mode == "SAME_LOWER")
    pads = (mode != "VALID" and node.attribute("pads")) or (0,) * 2 * axes
    if len(pads) != 2 * axes:
        raise InputError(f"its pads are not for {axes} axes")
    return Window(stride, dilation, list(zip(pads[:axes], pads[axes:], strict=True)))


def _with_bias(node: OnnxNode, y: Value) -> Value:
    bias = node.optional(2)
    return (
        y if bias is None else node.graph.apply("add", y, node.graph.reshape(bias, (-1, *[1] * (y.ndim - 2))))
    )
