"""TFLite's operators that reduce, rank, gather or repeat along axes."""

from functools import partial

from tuner.compiler.graph import formulas, indexing, ordering
from tuner.compiler.graph.builder import Value
from tuner.compiler.readers.tflite.node import Operators, TfliteNode
from tuner.errors import InputError

_LEAST_NORM = 1e-6  # that LiteRT divides by


def _axis(node: TfliteNode) -> int:
    (axis,) = node.numbers(1)
    return formulas.axis_of(node.x, axis)


def _reduce(operation: str, node: TfliteNode) -> Value:
    y = formulas.reduce_keeping(node.graph, operation, node.x, axes := node.numbers(1))
    return y if node.options.KeepDims() else formulas.without_axes(node.graph, y, axes)


def _arg_extreme(operation: str, node: TfliteNode) -> Value:
    y = ordering.arg_extreme(node.graph, operation, node.x, _axis(node))
    return node.graph.cast(formulas.without_axes(node.graph, y, [_axis(node)]), node.element)


def _cumulative_sum(node: TfliteNode) -> Value:
    exclusive, reverse = bool(node.options.Exclusive()), bool(node.options.Reverse())
    return ordering.cumulative_sum(node.graph, node.x, _axis(node), exclusive=exclusive, reverse=reverse)


def _softmax(node: TfliteNode) -> Value:
    beta = node.options.Beta()
    return formulas.softmax(node.graph, node.x if beta == 1 else node.graph.apply("mul", node.x, beta), [-1])


def _l2_normalization(node: TfliteNode) -> Value:
    apply = node.graph.apply
    squares = formulas.reduce_keeping(node.graph, "add", apply("mul", node.x, node.x), [-1])
    return apply("div", node.x, apply("max", apply("sqrt", squares), _LEAST_NORM))


def _indices(node: TfliteNode, number: int) -> Value:
    return indexing.not_from_end(node.graph, node.inputs[number])


def _gather(node: TfliteNode) -> Value:
    axis, indices, batch_axes = (
        formulas.axis_of(node.x, node.options.Axis()),
        _indices(node, 1),
        node.options.BatchDims(),
    )
    return indexing.gather(node.graph, node.x, axis, indices, batch_axes + indices.ndim * (batch_axes < 0))


def _broadcast_to(node: TfliteNode) -> Value:
    if (y := indexing.expand(node.x, shape := tuple(node.numbers(1)))).shape != shape:
        raise InputError(f"an input of shape {node.x.shape} cannot be broadcast to {shape}")
    return y


REDUCTIONS = {
    "SUM": "add",
    "REDUCE_PROD": "mul",
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_ANY"), "max"),
    **dict.fromkeys(("REDUCE_MIN", "REDUCE_ALL"), "min"),
}
OPERATORS: Operators = {
    **{kind: partial(_reduce, operation) for kind, operation in REDUCTIONS.items()},
    "MEAN": lambda node: formulas.mean(node.graph, node.x, node.numbers(1), keep=node.options.KeepDims()),
    "ARG_MAX": partial(_arg_extreme, "max"),
    "ARG_MIN": partial(_arg_extreme, "min"),
    "CUMSUM": _cumulative_sum,
    "TOPK_V2": lambda node: ordering.top_k(node.graph, node.x, node.x.ndim - 1, *node.numbers(1)),
    "SOFTMAX": _softmax,
    "LOG_SOFTMAX": lambda node: formulas.log_softmax(node.graph, node.x, [-1]),
    "L2_NORMALIZATION": _l2_normalization,
    "GATHER": _gather,
    "GATHER_ND": lambda node: indexing.gather_tuples(node.graph, node.x, _indices(node, 1)),
    "EMBEDDING_LOOKUP": lambda node: indexing.gather(node.graph, node.inputs[1], 0, _indices(node, 0)),
    "TILE": lambda node: indexing.tile(node.graph, node.x, node.numbers(1)),
    "BROADCAST_TO": _broadcast_to,
}
