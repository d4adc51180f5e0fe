"""ONNX's operators that go along axes: reductions, softmaxes, running sums and rankings."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from tuner.compiler.graph import formulas, ordering
from tuner.compiler.graph.builder import Graph, Value
from tuner.compiler.graph.indexing import counting
from tuner.compiler.readers.onnx.node import OnnxNode, Operators
from tuner.kernels.steps.estimates import FLOAT

_Keeping = Callable[[Graph, Value, Sequence[int]], Value]  # leaves the axes in place, with a size of 1


def _combined(operation: str, before: str = "", after: str = "") -> _Keeping:
    def keeping(graph: Graph, x: Value, axes: Sequence[int]) -> Value:
        if before:
            x = graph.apply("mul", x, x) if before == "square" else graph.apply(before, x)
        y = formulas.reduce_keeping(graph, operation, x, axes)
        return graph.apply(after, y) if after else y

    return keeping


def _log_sum_exp(graph: Graph, x: Value, axes: Sequence[int]) -> Value:
    """What is taken out of the exponents must be finite, so that an infinity does not become NaN."""
    largest = formulas.reduce_keeping(graph, "max", x, axes)
    shift = formulas.clip(graph, largest, float(FLOAT.min), float(FLOAT.max))
    return graph.apply(
        "add", _combined("add", "exp", "log")(graph, graph.apply("sub", x, shift), axes), shift
    )


def _reduce(keeping: _Keeping, node: OnnxNode) -> Value:
    """Over no axes, the operations before and after the reduction still take place."""
    axes = node.numbers(1, "axes") or ([] if node.attribute("noop_with_empty_axes") else range(node.x.ndim))
    y = keeping(node.graph, node.x, axes)
    return y if node.attribute("keepdims", 1) else formulas.without_axes(node.graph, y, axes)


def _arg_extreme(operation: str, node: OnnxNode) -> Value:
    graph, axis = node.graph, node.axis(0)
    y = ordering.arg_extreme(graph, operation, node.x, axis, last=bool(node.attribute("select_last_index")))
    return graph.cast(
        y if node.attribute("keepdims", 1) else formulas.without_axes(graph, y, [axis]), "int64"
    )


def _row_axes(node: OnnxNode) -> Sequence[int]:
    """Before operator set 13, a row was all axes from the given one on."""
    return range(node.axis(1), node.x.ndim) if node.opset < 13 else [node.axis(-1)]


def _hardmax(node: OnnxNode) -> Value:
    graph, shape, axes = node.graph, node.x.shape, _row_axes(node)
    rows = graph.reshape(node.x, (*shape[: axes[0]], -1, math.prod(shape[axes[-1] + 1 :])))
    first = ordering.arg_extreme(graph, "max", rows, axes[0])
    ones = graph.apply("equal", first, counting(rows.shape[-2], 1))
    return graph.reshape(graph.cast(ones, "float32"), shape)


def _cumulative_sum(node: OnnxNode) -> Value:
    axis = formulas.axis_of(node.x, node.number(1, "axis"))
    exclusive, reverse = (bool(node.attribute(name)) for name in ("exclusive", "reverse"))
    return ordering.cumulative_sum(node.graph, node.x, axis, exclusive=exclusive, reverse=reverse)


def _top_k(node: OnnxNode) -> list[Value]:
    count, largest = node.number(1, "k"), bool(node.attribute("largest", 1))
    values, indices = ordering.top_k(node.graph, node.x, node.axis(-1), count, largest=largest)
    return [values, node.graph.cast(indices, "int64")]


REDUCTIONS: dict[str, _Keeping] = {
    "ReduceSum": _combined("add"),
    "ReduceProd": _combined("mul"),
    "ReduceMax": _combined("max"),
    "ReduceMin": _combined("min"),
    "ReduceMean": partial(formulas.mean, keep=True),
    "ReduceL1": _combined("add", "abs"),
    "ReduceL2": _combined("add", "square", "sqrt"),
    "ReduceSumSquare": _combined("add", "square"),
    "ReduceLogSum": _combined("add", after="log"),
    "ReduceLogSumExp": _log_sum_exp,
}
OPERATORS: Operators = {
    **{name: partial(_reduce, keeping) for name, keeping in REDUCTIONS.items()},
    "ArgMax": partial(_arg_extreme, "max"),
    "ArgMin": partial(_arg_extreme, "min"),
    "Softmax": lambda node: formulas.softmax(node.graph, node.x, _row_axes(node)),
    "LogSoftmax": lambda node: formulas.log_softmax(node.graph, node.x, _row_axes(node)),
    "Hardmax": _hardmax,
    "CumSum": _cumulative_sum,
    "TopK": _top_k,
}
