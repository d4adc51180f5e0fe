"""The shape of every tensor in a TFLite graph, once its inputs are fixed.

The file stores shapes for one input size only, with 1 for every open size. For any other size we follow the
operators that image and audio models put between convolutions. A tensor is stood in for by a NumPy array
that takes no memory, so NumPy's rules give the shapes; the few that hold sizes have their real values.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

from tuner.compiler.readers.input_sizes import MAX_VALUE_ELEMENTS, Lost, OpenShape
from tuner.compiler.readers.tflite.flatbuffer import FlatGraph, FlatOperator, FlatTensor
from tuner.kernels.core.layer import span

Array = NDArray[Any]

_SAME_SHAPE = {
    *("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "LEAKY_RELU", "ELU", "GELU", "HARD_SWISH", "LOGISTIC"),
    *("TANH", "SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "LOCAL_RESPONSE_NORMALIZATION", "REVERSE_V2"),
    *("QUANTIZE", "DEQUANTIZE", "FAKE_QUANT", "DENSIFY", "ZEROS_LIKE", "LOGICAL_NOT", "CUMSUM"),
    *("ABS", "EXP", "LOG", "SQRT", "RSQRT", "SQUARE", "SIN", "COS", "SIGN"),
}
_BROADCAST = {
    *("PRELU", "POW", "SQUARED_DIFFERENCE", "ADD_N", "SELECT", "SELECT_V2", "LOGICAL_AND", "LOGICAL_OR"),
    *("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"),
}
_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,  # towards zero
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "NEG": np.negative,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "ROUND": np.round,
    "CAST": np.asarray,
}
_REDUCTIONS = {"MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"}


class _ValuesUnknown(Exception):
    """A size is computed from data."""


def blank(shape: Iterable[Any]) -> Array:
    """An array of which only the shape is known. Its type, bool, marks it as such."""
    return np.broadcast_to(False, [int(size) for size in shape])


def propagate(graph: FlatGraph, inputs: Mapping[int, OpenShape | None]) -> list[Array | Lost]:
    """One entry for each of the graph's tensors."""
    arrays = [_stored(tensor) for tensor in graph.tensors]
    for index, shape in inputs.items():
        arrays[index] = Lost("an open input") if shape is None or None in shape else blank(shape)
    for operator in graph.operators:
        for index, result in zip(operator.outputs, _outputs(operator, graph, arrays), strict=True):
            arrays[index] = result
    return arrays


def constant_outputs(
    operator: FlatOperator, inputs: list[Array], outputs: Sequence[FlatTensor]
) -> list[Array]:
    """The values of an operator's outputs. Empty if it is not one that sizes are computed with."""
    if getattr(operator.options, "FusedActivationFunction", int)():
        return []
    results = _apply(operator.kind, operator.options, inputs, len(outputs))
    if len(results) != len(outputs) or any(result.dtype == bool for result in results):
        return []
    return [np.asarray(result).astype(tensor.dtype) for result, tensor in zip(results, outputs, strict=True)]


def _stored(tensor: FlatTensor) -> Array | Lost:
    return blank(tensor.shape) if tensor.value is None else tensor.value


def _outputs(operator: FlatOperator, graph: FlatGraph, arrays: Sequence[Array | Lost]) -> list[Array | Lost]:
    operands = [(graph.tensors[index], arrays[index]) for index in operator.inputs if index >= 0]
    outputs = [graph.tensors[index] for index in operator.outputs]
    inputs = [array for _, array in operands if not isinstance(array, Lost)]
    lost = next((array for _, array in operands if isinstance(array, Lost)), None)
    refused: tuple[OpenShape, ...] = ()
    if not lost:
        try:
            with np.errstate(all="raise"):
                results = _apply(operator.kind, operator.options, inputs, len(outputs))
            if len(results) == len(outputs):
                return [_typed(result, tensor) for result, tensor in zip(results, outputs, strict=True)]
        except _ValuesUnknown:
            pass
        except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError):
            refused = tuple(array.shape for array in inputs)
    # A stored shape holds while the operands have theirs, or if it is fixed although theirs are open.
    as_stored = all(
        None in tensor.signature if isinstance(array, Lost) else array.shape == tensor.shape
        for tensor, array in operands
    )
    first = 0 if lost else 1  # an open batch is 1, if the operands' batch was
    return [
        blank(tensor.shape)
        if as_stored and None not in tensor.signature[first:]
        else lost or Lost(operator.kind, refused)
        for tensor in outputs
    ]


def _typed(array: Array, tensor: FlatTensor) -> Array:
    if (
        array.dtype == bool
        or array.size > MAX_VALUE_ELEMENTS
        or tensor.dtype not in ("int32", "int64", "float32")
    ):
        return blank(array.shape)
    return np.asarray(array).astype(tensor.dtype)


def _ints(array: Array) -> list[int]:
    if array.dtype == bool:
        raise _ValuesUnknown
    return [int(value) for value in array.flat]


def _apply(kind: str, options: Any, inputs: list[Array], count: int) -> list[Array]:
    """Empty for an operator that has no rule here."""
    x = inputs[0]
    known = all(array.dtype != bool for array in inputs)
    if kind in _ARITHMETIC and known:
        return [_ARITHMETIC[kind](*inputs)]
    if kind in _ARITHMETIC or kind in _BROADCAST:
        return [blank(np.broadcast_shapes(*(array.shape for array in inputs)))]
    if kind in _SAME_SHAPE:
        return [blank(x.shape)]
    if kind in _REDUCTIONS:
        axes = {axis % x.ndim for axis in _ints(inputs[1])}
        kept = [
            1 if axis in axes else size
            for axis, size in enumerate(x.shape)
            if options.KeepDims() or axis not in axes
        ]
        return [blank(kept)]
    if kind in ("PACK", "CONCATENATION"):
        axis = options.Axis()
        parts = [np.expand_dims(array, axis) for array in inputs] if kind == "PACK" else inputs
        if known:
            return [np.concatenate(parts, axis)]
        (across,) = {tuple(_with(part.shape, axis, 0)) for part in parts}  # the other axes must agree
        return [blank(_with(across, axis, sum(part.shape[axis] for part in parts)))]
    if kind == "UNPACK":
        return [np.moveaxis(x, options.Axis(), 0)[index, ...] for index in range(count)]
    if kind == "SPLIT":
        return np.split(inputs[1], count, _ints(x)[0])
    if kind == "SPLIT_V":
        sizes, axis = _ints(inputs[1]), _ints(inputs[2])[0]
        return [
            blank(_with(x.shape, axis, x.shape[axis] - sum(sizes) - 1 if size < 0 else size))
            for size in sizes
        ]
    result = _rearranged(kind, options, inputs)
    shape = _image_shape(kind, options, inputs) if result is None else None
    return [result] if result is not None else [blank(shape)] if shape else []


def _rearranged(kind: str, options: Any, inputs: list[Array]) -> Array | None:
    x, *rest = inputs
    match kind:
        case "SHAPE":
            return np.array(x.shape)
        case "RESHAPE":
            return x.reshape(_ints(rest[0]) if rest else options.NewShapeAsNumpy())
        case "TRANSPOSE":
            return x.transpose(_ints(rest[0]))
        case "EXPAND_DIMS":
            return np.expand_dims(x, _ints(rest[0])[0])
        case "SQUEEZE":
            return x.squeeze(tuple(options.SqueezeDimsAsNumpy()) if options.SqueezeDimsLength() else None)
        case "SLICE":
            bounds = zip(*map(_ints, rest), strict=True)
            return x[tuple(slice(start, None if size < 0 else start + size) for start, size in bounds)]
        case "STRIDED_SLICE":
            return np.asarray(x[subscripts(options, *map(_ints, rest))])
        case "GATHER" if not options.BatchDims():
            if x.dtype != bool and rest[0].dtype != bool:
                return np.asarray(np.take(x, rest[0], options.Axis()))
            axis = options.Axis() % x.ndim
            return blank((*x.shape[:axis], *rest[0].shape, *x.shape[axis + 1 :]))
        case "PAD" | "PADV2" | "MIRROR_PAD":
            return blank(x.shape + np.reshape(_ints(rest[0]), (x.ndim, 2)).sum(1))
        case "TILE":
            return blank(np.multiply(x.shape, _ints(rest[0])))
        case "BROADCAST_TO":
            return blank(_ints(rest[0]))
        case "FILL":
            return blank(_ints(x))
    return None


def subscripts(options: Any, *begins_ends_strides: Sequence[int]) -> tuple[Any, ...]:
    """A STRIDED_SLICE in NumPy's terms."""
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


def _image_shape(kind: str, options: Any, inputs: list[Array]) -> Sequence[int] | None:
    x, *rest = inputs
    match kind:
        case "CONV_2D" | "DEPTHWISE_CONV_2D":
            filters, height, width, depth = rest[0].shape
            reach = span(height, options.DilationHFactor()), span(width, options.DilationWFactor())
            return *_slid(x.shape, reach, options), filters if kind == "CONV_2D" else depth
        case "AVERAGE_POOL_2D" | "MAX_POOL_2D" | "L2_POOL_2D":
            return *_slid(x.shape, (options.FilterHeight(), options.FilterWidth()), options), x.shape[3]
        case "TRANSPOSE_CONV":
            return _ints(x)
        case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR":
            return x.shape[0], *_ints(rest[0]), x.shape[3]
        case "DEPTH_TO_SPACE":
            block = options.BlockSize()
            return x.shape[0], x.shape[1] * block, x.shape[2] * block, x.shape[3] // block**2
        case "SPACE_TO_DEPTH":
            block = options.BlockSize()
            return x.shape[0], x.shape[1] // block, x.shape[2] // block, x.shape[3] * block**2
        case "SPACE_TO_BATCH_ND" | "BATCH_TO_SPACE_ND":
            blocks, edges = _ints(rest[0]), np.reshape(_ints(rest[1]), (-1, 2)).sum(1)
            space = np.array(x.shape[1:-1])
            if kind == "SPACE_TO_BATCH_ND":
                return x.shape[0] * math.prod(blocks), *(space + edges) // blocks, x.shape[-1]
            return x.shape[0] // math.prod(blocks), *(space * blocks - edges), x.shape[-1]
        case "FULLY_CONNECTED":
            units, depth = rest[0].shape
            return (*x.shape[:-1], units) if options.KeepNumDims() else (x.size // depth, units)
        case "BATCH_MATMUL":
            batch = np.broadcast_shapes(x.shape[:-2], rest[0].shape[:-2])
            return *batch, x.shape[-1 if options.AdjX() else -2], rest[0].shape[-2 if options.AdjY() else -1]
    return None


def _slid(shape: Sequence[int], reach: tuple[int, int], options: Any) -> tuple[int, int, int]:
    """Batch, height and width after a window of `reach` slides over an image."""
    rows, columns = (1, 1) if options.Padding() == tflite.Padding.SAME else reach
    return shape[0], (shape[1] - rows) // options.StrideH() + 1, (shape[2] - columns) // options.StrideW() + 1


def _with(shape: Sequence[int], axis: int, size: int) -> list[int]:
    changed = list(shape)
    changed[axis] = size
    return changed
