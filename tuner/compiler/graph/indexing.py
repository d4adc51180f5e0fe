"""Operators that pick, repeat or mark elements by their positions."""

import math
from collections.abc import Sequence

import numpy as np

from tuner.compiler.graph.builder import Graph, Value, along, as_view, sliced
from tuner.errors import InputError
from tuner.kernels.core.operands import Array
from tuner.kernels.steps.view import View


def counting(size: int, after: int = 0, element: str = "int32") -> Array:
    """Numbers the positions along an axis that has so many axes after it."""
    return np.arange(size, dtype=element).reshape(size, *[1] * after)


def diagonals(values: Array, rows: int) -> View:
    """Returns a matrix with one of the values along each diagonal, from the bottom left corner on."""
    return as_view(values).walked(0, rows - 1, (rows, -1), (len(values) - rows + 1, 1))


def not_from_end(graph: Graph, indices: Value) -> Value:
    """Puts negative indices out of range, for operators in which they do not count from the end."""
    if not isinstance(indices, View):
        if (indices < 0).any():
            raise InputError(f"its index {indices.min()} is out of range")
        return indices
    return graph.apply("where", graph.apply("less", indices, 0), np.iinfo(np.int32).max, indices)


def gather(graph: Graph, x: Value, axis: int, indices: Value, batch_axes: int = 0) -> Value:
    """The first `batch_axes` are common to both, and each batch has its own indices."""
    if not batch_axes:
        if isinstance(indices, View) or indices.ndim or not -x.shape[axis] <= indices < x.shape[axis]:
            return graph.take(as_view(x), axis, indices)
        return as_view(x).walked(axis, int(indices) % x.shape[axis])
    batch, after = _common_batch(x, indices, batch_axes, axis), x.shape[axis + 1 :]
    listed = graph.reshape(indices, (*batch, *[1] * (axis - batch_axes), -1, *[1] * len(after)))
    picked = graph.take_along(as_view(x), {axis: listed})
    return graph.reshape(picked, x.shape[:axis] + indices.shape[batch_axes:] + after)


def gather_elements(graph: Graph, x: Value, axis: int, indices: Value) -> View:
    """Along the other axes, the indices may cover only the start of the tensor."""
    if indices.ndim != x.ndim or np.delete(np.greater(indices.shape, x.shape), axis).any():
        raise InputError(f"indices of shape {indices.shape} do not fit an input of {x.shape}")
    covered = [slice(None if at == axis else size) for at, size in enumerate(indices.shape)]
    return graph.take_along(as_view(sliced(x, covered)), {axis: indices})


def gather_tuples(graph: Graph, x: Value, indices: Value, batch_axes: int = 0) -> Value:
    """The last axis of the indices holds a coordinate for each of the first axes after the batch."""
    batch, count = _common_batch(x, indices, batch_axes, indices.ndim - 1), indices.shape[-1]
    if not 0 < count <= x.ndim - batch_axes:
        raise InputError(f"indices of shape {indices.shape} do not fit an input of {x.shape}")
    tuples = graph.reshape(indices, (*batch, -1, count))
    shape = (*batch, -1, *[1] * (x.ndim - batch_axes - 1))
    coordinates = {
        batch_axes + at: graph.reshape(along(tuples, -1, slice(at, at + 1)), shape) for at in range(count)
    }
    picked = graph.take_along(as_view(x), coordinates)
    return graph.reshape(picked, indices.shape[:-1] + x.shape[batch_axes + count :])


def _common_batch(x: Value, indices: Value, axes: int, most: int) -> tuple[int, ...]:
    if not 0 <= axes <= most or x.shape[:axes] != indices.shape[:axes]:
        raise InputError(f"the shapes {x.shape} and {indices.shape} do not have {axes} batch axes in common")
    return x.shape[:axes]


def tile(graph: Graph, x: Value, repeats: Sequence[int]) -> Value:
    if len(repeats) != x.ndim or min(repeats, default=1) < 1:
        raise InputError(f"it needs a positive count for each of {x.ndim} axes, not {list(repeats)}")
    view = as_view(x)
    for axis in reversed(range(x.ndim)):
        view = view.walked(axis, 0, (repeats[axis], 0), (x.shape[axis], 1))
    return graph.reshape(view, list(map(math.prod, zip(x.shape, repeats, strict=True))))


def expand(x: Value, shape: Sequence[int]) -> View:
    return as_view(x).broadcast(np.broadcast_shapes(x.shape, shape))
