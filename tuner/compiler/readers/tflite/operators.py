"""TFLite's operators. Its images are NHWC, so the graph's operations get them transposed."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import tflite

from tuner.compiler.graph import formulas, images
from tuner.compiler.graph.builder import Value, as_view, sliced
from tuner.compiler.graph.convolutions import convolve, convolve_transposed
from tuner.compiler.graph.quantised import Multiplication, of_matrices
from tuner.compiler.graph.window import Window
from tuner.compiler.readers.tflite import along_axes
from tuner.compiler.readers.tflite.node import CHANNELS_FIRST, CHANNELS_LAST, Operators, TfliteNode
from tuner.errors import InputError
from tuner.kernels.steps.operations import OPERATIONS
from tuner.kernels.steps.view import View

CLIPS = {"RELU": (0.0, None), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}


def activation(node: TfliteNode) -> str:
    """Names the one in the operator's options, if they have such a field."""
    code = node.options.FusedActivationFunction() if hasattr(node.options, "FusedActivationFunction") else 0
    names = (
        name
        for name in ("NONE", "TANH", *CLIPS)
        if code == getattr(tflite.ActivationFunctionType, name, None)
    )
    if not (found := next(names, None)):
        raise InputError(f"its activation, number {code}, is not supported")
    return found


def activated(node: TfliteNode, y: Value) -> Value:
    name = activation(node)
    return (
        node.graph.apply("tanh", y)
        if name == "TANH"
        else formulas.clip(node.graph, y, *CLIPS.get(name, (None, None)))
    )


def _apply(operation: str, node: TfliteNode) -> Value:
    return node.graph.apply(operation, *node.inputs)


def _clip(limits: tuple[float, float | None], node: TfliteNode) -> Value:
    return formulas.clip(node.graph, node.x, *limits)


def window_of(
    node: TfliteNode, size: Sequence[int], kernel: Sequence[int], dilation: Sequence[int] = (1, 1)
) -> Window:
    stride = node.options.StrideH(), node.options.StrideW()
    if node.options.Padding() == tflite.Padding.SAME:
        return Window.same(size, kernel, stride, dilation)
    return Window(stride, dilation, [(0, 0)] * 2)


def _with_bias(node: TfliteNode, y: Value, number: int) -> Value:
    return node.graph.apply("add", y, node.inputs[number]) if number < len(node.inputs) else y


def conv_operands(node: TfliteNode, *, depthwise: bool) -> tuple[Value, Value, Window]:
    """The weights' axes become (out, in / groups, rows, columns)."""
    x, weights = node.image, node.inputs[1].transpose((3, 0, 1, 2) if depthwise else CHANNELS_FIRST)
    dilation = node.options.DilationHFactor(), node.options.DilationWFactor()
    return x, weights, window_of(node, x.shape[2:], weights.shape[2:], dilation)


def _conv(node: TfliteNode, *, depthwise: bool) -> Value:
    x, weights, window = conv_operands(node, depthwise=depthwise)
    run = partial(convolve, node.graph, window=window, groups=(groups := x.shape[1] // weights.shape[1]))
    y = node.multiply(Multiplication(run, 0, 2, groups), x, weights)
    return _with_bias(node, y.transpose(CHANNELS_LAST), 2)


def _transpose_conv(node: TfliteNode) -> Value:
    """Its padding is that of the convolution which leads from its output to its input."""
    size, weights, x = node.numbers(0)[1:3], node.inputs[1].transpose((3, 0, 1, 2)), node.inputs[2]
    window = window_of(node, size, weights.shape[2:])
    padding = [
        (
            before,
            (x.shape[1 + axis] - 1) * window.stride[axis] + weights.shape[2 + axis] - before - size[axis],
        )
        for axis, (before, _) in enumerate(window.padding)
    ]
    run = partial(convolve_transposed, node.graph, window=Window(window.stride, (1, 1), padding))
    y = node.multiply(Multiplication(run, 1, 2), x.transpose(CHANNELS_FIRST), weights)
    return _with_bias(node, y.transpose(CHANNELS_LAST), 3)


def _pool(node: TfliteNode, *, average: bool) -> Value:
    x, kernel = node.image, (node.options.FilterHeight(), node.options.FilterWidth())
    window = window_of(node, x.shape[2:], kernel)
    if average:
        return images.average_pool(node.graph, x, kernel, window, [(0, 0)] * 2).transpose(CHANNELS_LAST)
    return images.max_pool(node.graph, x, kernel, window).transpose(CHANNELS_LAST)


def _fully_connected(node: TfliteNode) -> Value:
    weights = node.inputs[1]
    if node.options.WeightsFormat():
        raise InputError("shuffled weights are not supported")
    x = node.x if node.options.KeepNumDims() else node.graph.reshape(node.x, (-1, weights.shape[1]))
    return _with_bias(node, node.multiply(of_matrices(node.graph), x, weights.transpose((1, 0))), 2)


def _batch_matmul(node: TfliteNode) -> Value:
    a, b = (
        x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]) if swapped else x
        for x, swapped in zip(node.inputs, (node.options.AdjX(), node.options.AdjY()), strict=True)
    )
    return node.multiply(of_matrices(node.graph), a, b)


def _resize(node: TfliteNode, *, linear: bool) -> Value:
    corners, centres, taps = node.options.AlignCorners(), node.options.HalfPixelCenters(), {}
    for axis, new in enumerate(node.numbers(1), 1):
        old = node.x.shape[axis]
        scale = np.float32((old - 1) / (new - 1) if corners and new > 1 else old / new)
        places = (np.arange(new, dtype=np.float32) + 0.5 * centres) * scale
        if linear:
            taps[axis] = images.interpolated(places - 0.5 * centres, old)
        else:
            taps[axis] = images.nearest(np.floor(places + 0.5 * corners), old)
    return images.resize(node.graph, node.x, taps)


def _pad(node: TfliteNode, *, mirror: bool) -> Value:
    pads = node.numbers(1)
    widths = list(zip(pads[::2], pads[1::2], strict=True))
    if mirror:
        reflects = node.options.Mode() == tflite.MirrorPadMode.REFLECT
        return formulas.pad_with_itself(node.graph, node.x, widths, "reflect" if reflects else "symmetric")
    return node.graph.pad(node.x, widths, node.numbers(2)[0] if len(node.inputs) > 2 else 0.0)


def _split_evenly(node: TfliteNode) -> list[Value]:
    (axis,), x = node.numbers(0), node.inputs[1]
    return formulas.split(x, axis, [x.shape[axis] // node.outputs] * node.outputs)


def _split_as_listed(node: TfliteNode) -> list[Value]:
    """A size of -1 takes the rest."""
    sizes, (axis,) = node.numbers(1), node.numbers(2)
    return formulas.split(
        node.x, axis, [node.x.shape[axis] - sum(sizes) - 1 if size < 0 else size for size in sizes]
    )


def _pack(node: TfliteNode) -> Value:
    axis = node.options.Axis()
    return node.graph.concatenate([formulas.unsqueeze(node.graph, x, axis) for x in node.inputs], axis)


def _squeeze(node: TfliteNode) -> Value:
    axes = node.options.SqueezeDimsAsNumpy() if node.options.SqueezeDimsLength() else ()
    return formulas.squeeze(node.graph, node.x, axes)


def _slice(node: TfliteNode) -> Value:
    bounds = zip(node.numbers(1), node.numbers(2), strict=True)
    return sliced(node.x, [slice(start, None if size < 0 else start + size) for start, size in bounds])


def _subscripts(options: Any, *begins_ends_strides: Sequence[int]) -> tuple[Any, ...]:
    """Puts a STRIDED_SLICE in NumPy's terms."""
    steps = enumerate(zip(*begins_ends_strides, strict=True))
    return tuple(_subscript(options, 1 << axis, *step) for axis, step in steps)


def _subscript(options: Any, bit: int, begin: int, end: int, stride: int) -> Any:
    if options.EllipsisMask() & bit:
        return ...
    if options.NewAxisMask() & bit:
        return np.newaxis
    if options.ShrinkAxisMask() & bit:
        return -(stride < 0) if options.BeginMask() & bit else begin
    end += begin * options.Offset()
    return slice(
        None if options.BeginMask() & bit else begin, None if options.EndMask() & bit else end, stride
    )


def _strided_slice(node: TfliteNode) -> Value:
    parts = _subscripts(node.options, *map(node.numbers, (1, 2, 3)))
    shape, slices = np.broadcast_to(False, node.x.shape)[parts].shape, []
    taking = [part for part in parts if part is not None]
    for part in taking:
        if part is ...:
            slices += [slice(None)] * (node.x.ndim - len(taking) + 1)
        else:
            slices.append(part if isinstance(part, slice) else slice(part, part + 1 or None))
    return node.graph.reshape(sliced(node.x, slices), shape)


def _squared_difference(node: TfliteNode) -> Value:
    difference = _apply("sub", node)
    return node.graph.apply("mul", difference, difference)


def _floor_divide(node: TfliteNode) -> Value:
    """A quotient of whole numbers was cut upwards if the two kinds of remainder differ."""
    graph, quotient = node.graph, _apply("div", node)
    if (kind := as_view(quotient).type) == "float":
        return graph.apply("floor", quotient)
    raised = graph.apply("unequal", _apply("mod", node), _apply("fmod", node))
    return graph.apply("sub", quotient, graph.cast(raised, kind))


def _right_shift(node: TfliteNode) -> Value:
    """LiteRT holds the shift within the type's bits."""
    most = np.iinfo(as_view(node.x).type).bits - 1
    return node.graph.apply("shift_right", node.x, formulas.clip(node.graph, node.inputs[1], 0, most))


def _select(node: TfliteNode) -> Value:
    """A condition of one axis chooses along the first, where that of SELECT_V2 is broadcast from the last."""
    condition, x, other = node.inputs
    shape = (*condition.shape, *[1] * (x.ndim - condition.ndim))
    return node.graph.apply("where", node.graph.reshape(condition, shape), x, other)


OPERATORS: Operators = {
    **along_axes.OPERATORS,
    **{one.tflite: partial(_apply, name) for name, one in OPERATIONS.items() if one.tflite},
    **{name: partial(_clip, limits) for name, limits in CLIPS.items()},
    "ADD_N": lambda node: reduce(partial(node.graph.apply, "add"), node.inputs),
    "DIV": lambda node: formulas.divide(node.graph, *node.inputs),
    "FLOOR_DIV": _floor_divide,
    "RIGHT_SHIFT": _right_shift,
    "SELECT": _select,
    "ELU": lambda node: formulas.elu(node.graph, node.x, 1.0),
    "POW": lambda node: formulas.power(node.graph, *node.inputs),
    "SQUARE": lambda node: node.graph.apply("mul", node.x, node.x),
    "SQUARED_DIFFERENCE": _squared_difference,
    "RSQRT": lambda node: node.graph.apply("div", 1.0, _apply("sqrt", node)),
    "GELU": lambda node: formulas.gelu(node.graph, node.x, approximate=bool(node.options.Approximate())),
    "LEAKY_RELU": lambda node: node.graph.apply("prelu", node.x, node.options.Alpha()),
    "HARD_SWISH": lambda node: formulas.hard_swish(node.graph, node.x),
    "CONV_2D": partial(_conv, depthwise=False),
    "DEPTHWISE_CONV_2D": partial(_conv, depthwise=True),
    "TRANSPOSE_CONV": _transpose_conv,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "MAX_POOL_2D": partial(_pool, average=False),
    "AVERAGE_POOL_2D": partial(_pool, average=True),
    "CONCATENATION": lambda node: node.graph.concatenate(node.inputs, node.options.Axis()),
    "PACK": _pack,
    "SPLIT": _split_evenly,
    "SPLIT_V": _split_as_listed,
    "UNPACK": lambda node: [
        as_view(node.x).walked(node.options.Axis() % node.x.ndim, at) for at in range(node.outputs)
    ],
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "PAD": partial(_pad, mirror=False),
    "PADV2": partial(_pad, mirror=False),
    "MIRROR_PAD": partial(_pad, mirror=True),
    "TRANSPOSE": lambda node: node.x.transpose(node.numbers(1)),
    "RESHAPE": lambda node: node.graph.reshape(
        node.x, node.numbers(1) if len(node.inputs) > 1 else node.options.NewShapeAsNumpy().tolist()
    ),
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": lambda node: formulas.unsqueeze(node.graph, node.x, node.numbers(1)[0]),
    "RESIZE_BILINEAR": partial(_resize, linear=True),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, linear=False),
    "DEPTH_TO_SPACE": lambda node: images.depth_to_space(
        node.graph, node.image, node.options.BlockSize(), channels_first=False
    ).transpose(CHANNELS_LAST),
    "SPACE_TO_DEPTH": lambda node: images.space_to_depth(
        node.graph, node.image, node.options.BlockSize(), channels_first=False
    ).transpose(CHANNELS_LAST),
    "CAST": lambda node: node.graph.cast(node.x, node.element),
    # quantised.py does the work of these two, as it does for any operator on quantised tensors.
    "QUANTIZE": lambda node: node.x,
    "DEQUANTIZE": lambda node: (
        node.graph.cast(node.x, "float32")
        if isinstance(node.x, View) and node.x.storage.element == "float16"
        else node.x
    ),
}

# The inputs that must be constant.
SETTINGS = {
    **dict.fromkeys((*along_axes.REDUCTIONS, "MEAN", "ARG_MAX", "ARG_MIN", "CUMSUM", "TOPK_V2"), slice(1, 2)),
    **dict.fromkeys(("RESHAPE", "EXPAND_DIMS", "TRANSPOSE", "TILE", "BROADCAST_TO"), slice(1, 2)),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), slice(1, 2)),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE", "SPLIT_V", "PAD", "PADV2", "MIRROR_PAD"), slice(1, None)),
    **dict.fromkeys(("SPLIT", "TRANSPOSE_CONV"), slice(1)),
}
