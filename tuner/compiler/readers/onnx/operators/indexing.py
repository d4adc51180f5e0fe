"""ONNX's operators that pick, repeat or mark elements by their positions."""

import numpy as np

from tuner.compiler.graph import formulas, indexing
from tuner.compiler.graph.builder import Value, along
from tuner.compiler.graph.sampling import grid_sample
from tuner.compiler.readers.onnx.node import OnnxNode, Operators
from tuner.errors import InputError


def _trilu(node: OnnxNode) -> Value:
    graph, (rows, columns), first = node.graph, node.x.shape[-2:], node.optional(1)
    numbers = indexing.diagonals(np.arange(1 - rows, columns), rows)
    side = "at_least" if node.attribute("upper", 1) else "at_most"
    kept = graph.apply(side, numbers, 0 if first is None else graph.reshape(first, ()))
    return graph.apply("where", kept, node.x, 0)


def _one_hot(node: OnnxNode) -> Value:
    """From operator set 11 on, a negative index counts from the end."""
    graph, depth, values = node.graph, int(node.number(1, "depth")), node.input(2)
    if depth < 1 or values.shape != (2,):
        raise InputError("it needs a positive depth, and two values")
    indices = graph.cast(formulas.unsqueeze(graph, node.x, axis := node.attribute("axis", -1)), "int64")
    classes = indexing.counting(depth, node.x.ndim - axis % indices.ndim, "int64")
    hot = graph.apply("equal", indices, classes)
    if node.opset >= 11:
        hot = graph.apply("or", hot, graph.apply("equal", indices, classes - depth))
    return graph.apply("where", hot, along(values, 0, slice(1, 2)), along(values, 0, slice(1)))


def _grid_sample(node: OnnxNode) -> Value:
    """Before operator set 20, its modes were called bilinear and bicubic."""
    mode = node.choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic").removeprefix("bi")
    padding = node.choice("padding_mode", "zeros", "border", "reflection")
    corners = bool(node.attribute("align_corners"))
    return grid_sample(node.graph, node.x, node.input(1), mode, padding, corners=corners)


OPERATORS: Operators = {
    "Gather": lambda node: indexing.gather(node.graph, node.x, node.axis(0), node.input(1)),
    "GatherElements": lambda node: indexing.gather_elements(node.graph, node.x, node.axis(0), node.input(1)),
    "GatherND": lambda node: indexing.gather_tuples(
        node.graph, node.x, node.input(1), node.attribute("batch_dims", 0)
    ),
    "GridSample": _grid_sample,
    "Expand": lambda node: indexing.expand(node.x, node.numbers(1, "shape")),
    "Tile": lambda node: indexing.tile(node.graph, node.x, node.numbers(1, "repeats")),
    "Trilu": _trilu,
    "OneHot": _one_hot,
}
