"""Operators that depend on the order along an axis, as reductions.

Where one of them goes over pairs of elements, each formula on the way has a single reader. They therefore
all merge into the reduction, and the pairs are never stored.
"""

import math
from collections.abc import Callable

import numpy as np

from tuner.compiler.graph.builder import Graph, Value, along, as_view
from tuner.compiler.graph.formulas import reduce_keeping, unsqueeze
from tuner.compiler.graph.indexing import counting
from tuner.errors import InputError
from tuner.kernels.steps.view import View

# Up to these lengths, going over all pairs costs less than the launches of another level.
_SHORT_SUM, _SHORT_RANKING = 64, 256


def arg_extreme(graph: Graph, operation: str, x: Value, axis: int, *, last: bool = False) -> Value:
    """Returns the int32 index of the first or `last` "max" or "min", and keeps the axis. A NaN wins."""
    found = graph.apply("equal", x, reduce_keeping(graph, operation, x, [axis]))
    if as_view(x).type == "float":
        found = graph.apply("or", found, graph.apply("is_nan", x))
    size = x.shape[axis]
    places = graph.apply("where", found, counting(size, x.ndim - axis - 1), 0 if last else size - 1)
    return reduce_keeping(graph, "max" if last else "min", places, [axis])


def cumulative_sum(graph: Graph, x: Value, axis: int, *, exclusive: bool, reverse: bool) -> Value:
    rows, back = _as_rows(x, axis)
    direction = slice(None, None, -1 if reverse else 1)
    return back(along(_running(graph, along(rows, -1, direction), exclusive=exclusive), -1, direction))


def _running(graph: Graph, x: Value, *, exclusive: bool) -> Value:
    """A short row is summed in a window that slides in from the padding. A long one is cut into blocks."""
    size = x.shape[-1]
    if size <= _SHORT_SUM:
        padded = as_view(graph.pad(x, [*[(0, 0)] * (x.ndim - 1), (size - 1 + exclusive, 0)]))
        return graph.reduce("add", [-1], padded.walked(x.ndim - 1, 0, (size, 1), (size, 1)))
    blocks = _blocks(graph, x, min(math.isqrt(size), _SHORT_SUM // 2), 0.0)
    before = _running(graph, graph.reduce("add", [-1], blocks), exclusive=True)
    sums = graph.apply("add", _running(graph, blocks, exclusive=exclusive), unsqueeze(graph, before, -1))
    return along(graph.reshape(sums, (*x.shape[:-1], -1)), -1, slice(size))


def top_k(graph: Graph, x: Value, axis: int, count: int, *, largest: bool = True) -> list[Value]:
    """Returns values in order and their int32 indices. The earlier wins a tie, and NaN ranks as infinity."""
    if not 0 < count <= x.shape[axis]:
        raise InputError(f"it cannot take the top {count} of {x.shape[axis]} elements")
    rows, back = _as_rows(x, axis)
    keys = graph.apply("where", graph.apply("is_nan", rows), math.inf, rows) if rows.type == "float" else rows
    indices = _best(graph, keys, count, largest=largest)
    return [back(graph.take_along(rows, {x.ndim - 1: indices})), back(indices)]


def _best(graph: Graph, keys: View, count: int, *, largest: bool) -> View:
    """The best so many of a long row lie in as many blocks: those whose own best are the best."""
    *batch, size = keys.shape
    if size <= max(4 * count, _SHORT_RANKING):
        return _ranked(graph, keys, counting(size), count, largest=largest)
    length = math.isqrt(size // count)
    blocks = _blocks(graph, keys, length, -math.inf if largest else math.inf)
    leaders = graph.reduce("max" if largest else "min", [-1], blocks)
    chosen = unsqueeze(graph, _best(graph, leaders, count, largest=largest), -1)
    indices = graph.apply("add", graph.apply("mul", chosen, length), counting(length))
    candidates = graph.copy(graph.take_along(blocks, {len(batch): chosen}), range(blocks.ndim))
    flat = (graph.reshape(one, (*batch, -1)) for one in (candidates, indices))
    return _ranked(graph, next(flat), next(flat), count, largest=largest)


def _ranked(graph: Graph, keys: Value, indices: Value, count: int, *, largest: bool) -> View:
    """An element's rank is the number of those that go before it."""
    others, own = unsqueeze(graph, keys, -2), unsqueeze(graph, keys, -1)
    pair = (others, own) if largest else (own, others)
    shape = (*keys.shape, keys.shape[-1])
    other_indices = as_view(unsqueeze(graph, indices, -2))
    earlier = graph.apply("less", other_indices.broadcast(shape), unsqueeze(graph, indices, -1))
    before = graph.apply("where", earlier, graph.apply("at_least", *pair), graph.apply("greater", *pair))
    ranks = graph.reduce("add", [-1], graph.cast(before, "int32"))
    placed = graph.apply("equal", unsqueeze(graph, ranks, -2), counting(count, 1))
    return graph.reduce("max", [-1], graph.apply("where", placed, other_indices, 0))


def _as_rows(x: Value, axis: int) -> tuple[View, Callable[[Value], Value]]:
    """Moves the axis to the end. It also returns a function that moves it back."""
    order = [*range(axis), *range(axis + 1, x.ndim), axis]
    return as_view(x).transpose(order), lambda y: y.transpose(np.argsort(order).tolist())


def _blocks(graph: Graph, x: Value, length: int, fill: float) -> View:
    padded = as_view(graph.pad(x, [*[(0, 0)] * (x.ndim - 1), (0, -x.shape[-1] % length)], fill))
    return padded.walked(x.ndim - 1, 0, (padded.shape[-1] // length, length), (length, 1))
