"""Matrix products. All but the smallest become tuned layers, or a part of attention."""

import math

import numpy as np

from tuner.compiler.graph.attention import attention
from tuner.compiler.graph.builder import Graph, Value, as_view, new
from tuner.compiler.graph.convolutions import convolve
from tuner.compiler.graph.window import Window
from tuner.errors import InputError
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.operands import Array
from tuner.kernels.steps.convolution.product import Product
from tuner.kernels.steps.view import View

# Below these, the launches that lay out and pack two computed operands cost more than a plain sum does.
_LEAST_SIDE, _LEAST_TERMS = 8, 1 << 16


def matrix_product(graph: Graph, a: Value, b: Value) -> Value:
    """Multiplies as NumPy's matmul does."""
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise InputError(f"matrices of the shapes {a.shape} and {b.shape} cannot be multiplied")
    floats = as_view(a).type == "float" if isinstance(a, View) else a.dtype.kind == "f"
    if b.ndim == 1:
        return graph.reduce("add", [-1], a, b)
    if floats and not isinstance(b, View) and b.size == math.prod(b.shape[-2:]):
        y = _with_weights(graph, a, b.reshape(b.shape[-2:]))
        return graph.reshape(y, (*b.shape[:-2][: max(b.ndim - max(a.ndim, 2), 0)], *y.shape))
    if a.ndim == 1:
        return graph.reduce("add", [-2], graph.reshape(a, (-1, 1)), b)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    left, right = (as_view(x).broadcast((*batch, *x.shape[-2:])) for x in (a, b))
    if floats and (found := attention(graph, left, right)):
        return found
    sides = *a.shape[-2:], b.shape[-1]
    if not floats or min(sides) < _LEAST_SIDE or math.prod(batch + sides) < _LEAST_TERMS:
        y = graph.reduce(
            "add", [-2], left.walked(-1 % left.ndim, 0, (sides[1], 1), (1, 0)), _with_rows(right)
        )
    elif not isinstance(a, View) and a.ndim == 2:
        y = swapped(as_view(_with_weights(graph, swapped(right), a.T)))
    else:
        y = _of_computed(graph, left, as_view(b) if b.ndim == 2 else right)
    graph.products[y.storage] = left, right, y
    return y


def swapped(x: View) -> View:
    return x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _with_rows(right: View) -> View:
    return right.walked(right.ndim - 2, 0, (1, 0), (right.shape[-2], 1))


def _with_weights(graph: Graph, a: Value, weights: Array) -> Value:
    pixels = graph.reshape(a, (1, math.prod(a.shape[:-1]), a.shape[-1])).transpose((0, 2, 1))
    y = convolve(graph, pixels, weights.T[:, :, None], Window([1], [1], [(0, 0)]))
    return graph.reshape(y.transpose((0, 2, 1)), (*a.shape[:-1], weights.shape[1]))


def _of_computed(graph: Graph, a: View, b: View) -> View:
    """Both are copied as the layer needs them, which their producers can mostly do as they store them."""
    *batch, rows, depth = a.shape
    groups, columns, element = b.size // math.prod(b.shape[-2:]), b.shape[-1], graph.computed_element([a, b])
    order = [len(batch), *range(len(batch)), a.ndim - 1] if groups > 1 else list(range(a.ndim))
    left, right = graph.copy(a, order), graph.copy(swapped(b), range(b.ndim))
    pixels, dtype = a.size // depth // groups, "f16" if element == "float16" else "f32"
    layer = Layer(1, pixels, groups * depth, groups * columns, (1, 1), groups=groups, bias=True, dtype=dtype)
    shape = tuple((*batch, rows, columns)[axis] for axis in order)
    source = Product.of(layer, left.storage, right.storage, new(shape).storage)
    return graph.produce(source, shape, element).transpose(np.argsort(order).tolist())
