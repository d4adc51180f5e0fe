"""Attention over several heads, spelled out in the form that `matrix_product` makes one step of."""

from collections.abc import Callable

from tuner.compiler.graph.builder import Graph, Value, as_view
from tuner.compiler.graph.formulas import softmax
from tuner.compiler.graph.indexing import expand
from tuner.compiler.graph.products import matrix_product, swapped
from tuner.errors import InputError
from tuner.kernels.steps.view import View

Fit = Callable[
    [Value], View
]  # gives a tensor that broadcasts to (batch, heads, queries, keys) the scores' axes


def split_heads(graph: Graph, x: Value, heads: int | None) -> Value:
    """Makes (batch, heads, tokens, depth) of (batch, tokens, channels)."""
    if x.ndim != 3 or not heads or heads < 0 or x.shape[2] % heads:
        raise InputError(f"an input of shape {x.shape} cannot be split into {heads or 0} heads")
    return graph.reshape(x, (*x.shape[:2], heads, -1)).transpose((0, 2, 1, 3))


def join_heads(graph: Graph, x: Value) -> Value:
    return graph.reshape(x.transpose((0, 2, 1, 3)), (x.shape[0], x.shape[2], -1))


def attend(
    graph: Graph, q: Value, k: Value, v: Value, scale: float | None, masked: Callable[[View, Fit], View]
) -> Value:
    """`masked` finishes the scaled scores. Neighbouring heads may share their keys and values."""
    shapes = q.shape, k.shape, v.shape
    if set(map(len, shapes)) != {4} or k.shape[:3] != v.shape[:3] or q.shape[1] % k.shape[1]:
        raise InputError(f"queries, keys and values of the shapes {shapes} do not fit each other")
    batch, heads, queries, depth = q.shape
    shared = heads // k.shape[1]

    def grouped(x: View, count: int) -> View:
        return x.walked(1, 0, (k.shape[1], count), (count, 1)) if shared > 1 else x

    def fit(x: Value) -> View:
        if (view := expand(x, shape := (batch, heads, queries, k.shape[2]))).shape != shape:
            raise InputError(f"a mask of shape {x.shape} does not fit scores of {shape}")
        return grouped(view, shared)

    products = matrix_product(graph, grouped(as_view(q), shared), swapped(grouped(as_view(k), 1)))
    scores = masked(graph.apply("mul", products, depth**-0.5 if scale is None else scale), fit)
    y = matrix_product(graph, softmax(graph, scores, [-1]), grouped(as_view(v), 1))
    return graph.reshape(y, (batch, heads, queries, -1))
