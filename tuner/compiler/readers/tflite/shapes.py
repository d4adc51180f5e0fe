"""The shape of every tensor in a TFLite graph, once its inputs are fixed.

The file stores shapes for one input size only, with 1 for every open size. For any other size, each operator
is added to a graph as when the model runs, but with views for its weights. Those that we cannot run have a
rule for their shape here, if image and audio models put them between convolutions. So have those that mind
the types of their operands. The rest are opaque.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tuner.compiler.graph.builder import Graph, Value
from tuner.compiler.readers.input_sizes import MAX_VALUE_ELEMENTS, Lost, OpenShape
from tuner.compiler.readers.tflite.constants import ARITHMETIC, folded
from tuner.compiler.readers.tflite.flatbuffer import FlatGraph, FlatOperator, FlatTensor
from tuner.compiler.readers.tflite.node import NotConstant, TfliteNode
from tuner.compiler.readers.tflite.operators import OPERATORS
from tuner.kernels.steps.view import View

_SAME_SHAPE = {
    *("LOCAL_RESPONSE_NORMALIZATION", "REVERSE_V2", "QUANTIZE", "FAKE_QUANT", "DENSIFY", "ZEROS_LIKE"),
}
_BROADCAST = {
    *("SELECT_V2", "LOGICAL_AND", "LOGICAL_OR", *ARITHMETIC),
    *("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"),
}
_SHAPED_LIKE = {"L2_POOL_2D": "MAX_POOL_2D"}  # an operator that we run


def propagate(graph: FlatGraph, inputs: Mapping[int, OpenShape | None]) -> list[Value | Lost]:
    """Returns an entry for each of the graph's tensors. The few that hold sizes have their values."""
    tensors: list[Value | Lost] = [
        _view(one.shape, one) if one.value is None else one.value for one in graph.tensors
    ]
    for index, shape in inputs.items():
        sized, sizes = shape is not None and None not in shape, [size or 0 for size in shape or ()]
        tensors[index] = _view(sizes, graph.tensors[index]) if sized else Lost("an open input")
    for operator in graph.operators:
        for index, result in zip(operator.outputs, _outputs(operator, graph, tensors), strict=True):
            tensors[index] = result
    return tensors


def _outputs(operator: FlatOperator, graph: FlatGraph, arrays: Sequence[Value | Lost]) -> list[Value | Lost]:
    operands = [(graph.tensors[index], arrays[index]) for index in operator.inputs if index >= 0]
    outputs = [graph.tensors[index] for index in operator.outputs]
    inputs = [array for _, array in operands if not isinstance(array, Lost)]
    lost = next((array for _, array in operands if isinstance(array, Lost)), None)
    refused: tuple[OpenShape, ...] = ()
    if not lost:
        try:
            with np.errstate(all="raise"):
                results = _results(operator, inputs)
            if len(results) == len(outputs):
                return [_typed(result, tensor) for result, tensor in zip(results, outputs, strict=True)]
        except NotConstant:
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
        _view(tensor.shape, tensor)
        if as_stored and None not in tensor.signature[first:]
        else lost or Lost(operator.kind, refused)
        for tensor in outputs
    ]


def _view(shape: Sequence[int], tensor: FlatTensor) -> View:
    """Quantised values count as floats, and so do their biases, which are constant whole numbers."""
    typed = tensor.dtype == "bool" or (tensor.dtype in ("int32", "int64") and not tensor.constant)
    return View.new(shape, element=tensor.dtype if typed else "")


def _typed(result: Value, tensor: FlatTensor) -> Value:
    holds_sizes = result.size <= MAX_VALUE_ELEMENTS and tensor.dtype in ("int32", "int64", "float32")
    return (
        np.asarray(result).astype(tensor.dtype)
        if holds_sizes and not isinstance(result, View)
        else _view(result.shape, tensor)
    )


def _results(operator: FlatOperator, inputs: Sequence[Value]) -> Sequence[Value]:
    """Returns nothing for an opaque operator."""
    arrays = [one for one in inputs if not isinstance(one, View)]
    if operator.kind == "SHAPE":
        return [np.array(inputs[0].shape)]
    if len(arrays) == len(inputs) and (values := folded(operator, arrays)):
        return values
    node = TfliteNode(Graph("f32"), operator.options, inputs, len(operator.outputs))
    if (shape := _shape(operator.kind, node)) is not None:
        return [View.new(list(map(int, shape)))]
    translate = OPERATORS.get(_SHAPED_LIKE.get(operator.kind, operator.kind))
    results = translate(node) if translate else []
    return results if isinstance(results, list) else [results]


def _shape(kind: str, node: TfliteNode) -> Sequence[int] | None:
    shape, options = node.x.shape, node.options
    match kind:
        case _ if kind in _SAME_SHAPE:
            return shape
        case _ if kind in _BROADCAST:
            return np.broadcast_shapes(*(one.shape for one in node.inputs))
        case "GATHER" if not options.BatchDims():
            axis = options.Axis() % len(shape)
            return *shape[:axis], *node.inputs[1].shape, *shape[axis + 1 :]
        case "FILL":
            return node.numbers(0)
        case "SPACE_TO_BATCH_ND" | "BATCH_TO_SPACE_ND":
            blocks, edges = node.numbers(1), np.reshape(node.numbers(2), (-1, 2)).sum(1)
            space = np.array(shape[1:-1])
            if kind == "SPACE_TO_BATCH_ND":
                return shape[0] * math.prod(blocks), *(space + edges) // blocks, shape[-1]
            return shape[0] // math.prod(blocks), *(space * blocks - edges), shape[-1]
    return None
