"""Convolutions, and transposed ones. All but a few become tuned layers.

With `zero_points`, the input and the weights are int8. Those are taken off them, and the result is int32.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tuner.compiler.graph.builder import Graph, Value, as_view, new, sliced
from tuner.compiler.graph.window import Window
from tuner.errors import InputError
from tuner.kernels.core.operands import Array
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.steps.code import LARGEST_HALF
from tuner.kernels.steps.convolution import Conv
from tuner.kernels.steps.convolution.product import Product
from tuner.kernels.steps.view import Index, View

ZeroPoints = tuple[int, int]  # of the input and of the weights

LEAST_TERMS = 1 << 16  # below which laying out and packing computed weights costs more than a plain sum does
_SMALL_FOR_HALF = 2.0**-11  # a filter's weights lose digits in half if even its largest is under this


def convolve(
    graph: Graph,
    x: Value,
    weights: Value,
    window: Window,
    groups: int = 1,
    *,
    gaps: bool = False,
    zero_points: ZeroPoints | None = None,
) -> View:
    """`weights` are (out, in / groups, *kernel). `gaps` is as for `Conv`."""
    if weights.ndim > 4 or (not zero_points and as_view(x).type != "float"):
        return convolve_by_reduction(graph, *centred(graph, zero_points, x, weights), window, groups)
    points = zero_points or (0, 0)
    view, padding = _without_padding(as_view(x), window.padding, points[0])
    padded = replace(window, padding=padding)
    written = padded.layer(graph.node, view.shape, weights.shape, groups, "nhwc", bias=True)
    if isinstance(weights, View) and written.operations < 2 * LEAST_TERMS:
        return convolve_by_reduction(graph, *centred(graph, zero_points, x, weights), window, groups)
    trimmed, taps = padded.trimmed(view.shape[2:], weights.shape[2:])
    weights = sliced(weights, [slice(None), slice(None), *taps])
    # It has a bias so that it is tuned with a typical epilogue.
    layer = trimmed.layer(graph.node, view.shape, weights.shape, groups, "nhwc", bias=True)
    order, element = [0, *range(2, view.ndim), 1], "int8" if zero_points else graph.computed_element([view])
    as_needed = view.whole and view.index == Index.dense(view.shape, order) and view.storage.values is None
    if not as_needed or view.storage.element != element:
        view = graph.once(("input of a convolution", view), partial(graph.copy, view, order))
    layer, scales, fits = replace(layer, dtype=element), None, True
    result, gaps = (
        new(layer.output_shape, element="int32" * bool(zero_points)).storage,
        gaps and not zero_points,
    )
    if isinstance(weights, View):
        right = graph.copy(weights, range(weights.ndim)).storage
        source: Conv = Product.of(layer, view.storage, right, result, points, gaps)
    else:
        filters = weights.reshape(layer.weight_shape)
        if element == "float16":
            filters, scales, fits = _within_half(filters)
        source = Conv(layer, view.storage, filters, result, gaps, points)
    space = (layer.out_height, layer.out_width)[4 - view.ndim :]
    shape = (layer.batch, *space, layer.out_channels)
    out = graph.produce(source, shape, result.element or element, wide=not fits)
    if scales is not None:
        out = graph.apply("mul", out, scales)
    return out.transpose(np.argsort(order).tolist())


def centred(graph: Graph, zero_points: ZeroPoints | None, x: Value, weights: Value) -> tuple[Value, Value]:
    """Returns the operands of a plain sum, which has no zero points."""
    if not zero_points:
        return x, weights
    first, second = (
        graph.apply("sub", graph.cast(one, "int32"), zero)
        for one, zero in zip((x, weights), zero_points, strict=True)
    )
    return first, second


def _within_half(weights: Array) -> tuple[Array, Array | None, bool]:
    """Returns the weights, the factor for each filter's results, and whether half can serve at all.

    A few tiny filters, which trained networks often have, are scaled up by powers of two. If all are tiny,
    so are the results, and then the layer needs float32 as much as one whose weights are too large. Where
    the weights of an input channel are tiny, all filters are scaled to the top of a half's range.
    """
    if weights.dtype in (np.float16, np.int8):
        return weights, None, True
    sizes = np.abs(weights)
    largest, of_inputs = sizes.max(axis=(1, 2, 3)), sizes.max(axis=0).max(axis=(1, 2))
    if largest.any() and not _SMALL_FOR_HALF <= largest.max() <= LARGEST_HALF:
        return weights, None, False
    exponents = np.frexp(largest)[1]
    exponents = exponents - 15 if _tiny(of_inputs).any() else exponents * _tiny(largest)
    if not exponents.any():
        return weights, None, True
    scales = np.ldexp(np.float32(1), np.maximum(exponents, -126))
    return weights / scales[:, None, None, None], scales, True


def _tiny(sizes: Array) -> Array:
    return (sizes > 0) & (sizes < _SMALL_FOR_HALF)


def convolve_by_reduction(graph: Graph, x: Value, weights: Value, window: Window, groups: int) -> View:
    """This is not tuned, but it takes any number of axes, and weights that are computed."""
    (batch, channels, *space), (outputs, depth, *kernel) = x.shape, weights.shape
    if channels != depth * groups:
        raise InputError(f"its input has {channels} channels, but its weights take {depth * groups}")
    patches = window.slide(graph, graph.reshape(x, (batch, groups, 1, depth, *space)), kernel)
    taps = (size for length in kernel for size in (1, length))
    filters = graph.reshape(weights, (groups, outputs // groups, depth, *taps))
    out = graph.reduce("add", [3, *range(5, patches.ndim, 2)], patches, filters)
    return as_view(graph.reshape(out, (batch, outputs, *out.shape[3:])))


def convolve_transposed(
    graph: Graph,
    x: Value,
    weights: Value,
    window: Window,
    groups: int = 1,
    *,
    zero_points: ZeroPoints | None = None,
) -> Value:
    """`weights` are (in, out / groups, *kernel). The padding is cut off the result; it may be negative.

    Outputs that are a stride apart meet the same taps. So one ordinary convolution has a set of channels for
    each phase of the stride, and a pixel shuffle puts those in place.
    """
    inputs, outputs, *kernel = weights.shape
    axes, strides, zero = len(kernel), window.stride, zero_points[1] if zero_points else 0
    spread = graph.reshape(weights, (inputs, outputs, *(size for taps in kernel for size in (taps, 1))))
    gaps = [width for gap in window.dilation for width in ((0, 0), (0, gap - 1))]
    lengths = [taps * gap for taps, gap in zip(kernel, window.dilation, strict=True)]
    spread = graph.reshape(graph.pad(spread, [(0, 0), (0, 0), *gaps], zero), (inputs, outputs, *lengths))
    fill, split, padding, kept = [], [], [], []
    for size, length, gap, stride, (before, after) in zip(
        x.shape[2:], lengths, window.dilation, strides, window.padding, strict=True
    ):
        span = length - gap + 1
        taps, end = ceil_div(span, stride), (size - 1) * stride + span - after
        first = min(before, 0) // stride
        fill.append((0, taps * stride - length))
        split += [taps, stride]
        padding.append((taps - 1 - first, max(ceil_div(end, stride) - size, 0)))
        kept.append(slice(before - first * stride, end - first * stride))
    phases = graph.reshape(
        graph.pad(spread, [(0, 0), (0, 0), *fill], zero), (groups, inputs // groups, outputs, *split)
    )
    phases = sliced(phases, [slice(None)] * 3 + [slice(None, None, -1), slice(None)] * axes)
    phases = phases.transpose([0, *range(4, phases.ndim, 2), 2, 1, *range(3, phases.ndim, 2)])
    filters = graph.reshape(phases, (-1, inputs // groups, *split[::2]))
    filled = math.prod(split) > math.prod(kernel)
    plain = Window([1] * axes, [1] * axes, padding)
    y: Value = convolve(graph, x, filters, plain, groups, gaps=filled, zero_points=zero_points)
    batch, _, *space = y.shape
    y = graph.reshape(y, (batch, groups, *strides, outputs, *space))
    y = y.transpose([0, 1, 2 + axes, *(at for axis in range(axes) for at in (3 + axes + axis, 2 + axis))])
    y = graph.reshape(y, (batch, groups * outputs, *np.multiply(space, strides).tolist()))
    return sliced(y, [slice(None), slice(None), *kept])


def _without_padding(
    x: View, padding: Sequence[tuple[int, int]], zero: int
) -> tuple[View, Sequence[tuple[int, int]]]:
    """Moves the zeros around the view into the convolution's own padding, if that is all its padding."""
    inner, widths = replace(x, bounds=()), list(padding)
    for coordinate, size in x.bounds:
        axis = coordinate.order[-1]
        before, after = -coordinate.offset, x.shape[axis] + coordinate.offset - size
        alone = sum(map(abs, coordinate.strides)) == coordinate.strides[axis] == 1
        if (
            x.fill != zero
            or not alone
            or axis < 2
            or min(before, after) < 0
            or inner.shape[axis] != x.shape[axis]
        ):
            return x, padding
        inner = inner.walked(axis, before, (size, 1))
        widths[axis - 2] = widths[axis - 2][0] + before, widths[axis - 2][1] + after
    return inner, widths
