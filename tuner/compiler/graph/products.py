"""Matrix products. All but the smallest become tuned layers, or a part of attention."""

import math

import numpy as np

from tuner.compiler.graph.attention import attention
from tuner.compiler.graph.builder import Graph, Value, as_view, new
from tuner.compiler.graph.convolutions import LEAST_TERMS, ZeroPoints, centred, convolve
from tuner.compiler.graph.window import Window
from tuner.errors import InputError
from tuner.kernels.core.layer import Layer
from tuner.kernels.steps.convolution.product import Product
from tuner.kernels.steps.view import View

_LEAST_SIDE = 8  # of a product of two computed tensors that is more than a plain sum


def matrix_product(graph: Graph, a: Value, b: Value, *, zero_points: ZeroPoints | None = None) -> Value:
    """Multiplies as NumPy's matmul does. `zero_points` are as for a convolution."""
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise InputError(f"matrices of the shapes {a.shape} and {b.shape} cannot be multiplied")
    floats = as_view(a).type == "float" if isinstance(a, View) else a.dtype.kind == "f"
    tuned = (floats or zero_points) and b.ndim > 1
    if tuned and not isinstance(b, View) and b.size == math.prod(b.shape[-2:]):
        y = _with_weights(graph, a, b.reshape(b.shape[-2:]), zero_points)
        return graph.reshape(y, (*b.shape[:-2][: max(b.ndim - max(a.ndim, 2), 0)], *y.shape))
    if min(a.ndim, b.ndim) == 1:
        a, b = centred(graph, zero_points, a, b)
        return (
            graph.reduce("add", [-1], a, b)
            if b.ndim == 1
            else graph.reduce("add", [-2], graph.reshape(a, (-1, 1)), b)
        )
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    left, right = (as_view(x).broadcast((*batch, *x.shape[-2:])) for x in (a, b))
    if floats and (found := attention(graph, left, right)):
        return found
    sides = *a.shape[-2:], b.shape[-1]
    if not tuned or min(sides) < _LEAST_SIDE or math.prod(batch + sides) < LEAST_TERMS:
        rows, columns = map(as_view, centred(graph, zero_points, left, right))
        y = graph.reduce(
            "add", [-2], rows.walked(rows.ndim - 1, 0, (sides[1], 1), (1, 0)), _with_rows(columns)
        )
    elif not isinstance(a, View) and a.ndim == 2:
        y = swapped(as_view(_with_weights(graph, swapped(right), a.T, zero_points and zero_points[::-1])))
    elif b.ndim == 2:
        y = as_view(_with_weights(graph, a, b, zero_points))
    else:
        y = _of_batches(graph, left, right, zero_points)
    graph.products[y.storage] = left, right, y
    return y


def swapped(x: View) -> View:
    return x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _with_rows(right: View) -> View:
    return right.walked(right.ndim - 2, 0, (1, 0), (right.shape[-2], 1))


def _with_weights(graph: Graph, a: Value, weights: Value, zero_points: ZeroPoints | None) -> Value:
    pixels = graph.reshape(a, (1, math.prod(a.shape[:-1]), a.shape[-1])).transpose((0, 2, 1))
    filters = graph.reshape(weights.transpose((1, 0)), (*weights.shape[::-1], 1))
    y = convolve(graph, pixels, filters, Window([1], [1], [(0, 0)]), zero_points=zero_points)
    return graph.reshape(y.transpose((0, 2, 1)), (*a.shape[:-1], weights.shape[1]))


def _of_batches(graph: Graph, a: View, b: View, zero_points: ZeroPoints | None) -> View:
    """Both are copied as the layer needs them, which their producers can mostly do as they store them."""
    *batch, rows, depth = a.shape
    groups, columns = math.prod(batch), b.shape[-1]
    element = "int8" if zero_points else graph.computed_element([a, b])
    order = [len(batch), *range(len(batch)), a.ndim - 1] if groups > 1 else list(range(a.ndim))
    left, right = graph.copy(a, order), graph.copy(swapped(b), range(b.ndim))
    layer = Layer(1, rows, groups * depth, groups * columns, (1, 1), groups=groups, bias=True, dtype=element)
    shape = tuple((*batch, rows, columns)[axis] for axis in order)
    result = new(shape, element="int32" * bool(zero_points)).storage
    source = Product.of(layer, left.storage, right.storage, result, zero_points or (0, 0), gaps=False)
    return graph.produce(source, shape, result.element or element).transpose(np.argsort(order).tolist())
