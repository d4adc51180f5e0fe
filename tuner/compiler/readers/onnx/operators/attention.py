"""ONNX's Attention and RotaryEmbedding."""

import math
from functools import partial

import numpy as np

from tuner.compiler.graph import formulas, heads
from tuner.compiler.graph.builder import Graph, Value, along, as_view
from tuner.compiler.graph.indexing import diagonals, gather
from tuner.compiler.readers.onnx.node import OnnxNode, Operators
from tuner.errors import InputError
from tuner.kernels.core.operands import Array
from tuner.kernels.steps.view import View

NO_CACHE = "a cache of keys and values is not supported"


def window(queries: int, keys: int, left: int, right: int) -> Array:
    """Says of each diagonal of the scores whether it is within so many keys. A negative reach has no end."""
    ahead = np.arange(1 - queries, keys)
    return np.asarray(((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0)))


def _attention(node: OnnxNode) -> Value:
    graph, mask, cap = node.graph, node.optional(3), node.attribute("softcap", 0.0)
    if any(node.optional(number) is not None for number in (4, 5, 6)):
        raise InputError(NO_CACHE)
    q, k, v = (
        heads.split_heads(graph, node.input(at), node.attribute(name)) if node.x.ndim == 3 else node.input(at)
        for at, name in enumerate(("q_num_heads", "kv_num_heads", "kv_num_heads"))
    )
    queries, keys = q.shape[-2], k.shape[-2]
    if mask is not None and node.opset > 23 and mask.shape[-1] < keys:
        raise InputError("a mask that is shorter than the keys is not supported")
    right = 0 if node.attribute("is_causal") else node.attribute("right_window_size", -1)
    reach = queries, keys, node.attribute("left_window_size", -1), right
    near = window(*reach)
    masks = [diagonals(np.where(near, 0, -math.inf), queries)] * (not near.all())
    masks += [] if mask is None else [as_view(mask)]

    def masked(scores: View, fit: heads.Fit) -> View:
        if cap > 0:
            scores = graph.apply("mul", graph.apply("tanh", graph.apply("mul", scores, 1 / cap)), cap)
        return _masked(graph, scores, list(map(fit, masks)))

    y = heads.attend(graph, q, k, v, node.attribute("scale"), masked)
    if mask is not None or not near[:keys].any():  # those are the diagonals of the last query
        key = "blind", reach, mask if isinstance(mask, View) else id(mask)
        y = graph.apply("where", graph.once(key, partial(_blind, graph, masks)), 0.0, y)
    return heads.join_heads(graph, y) if node.x.ndim == 3 else y


def _masked(graph: Graph, scores: View, masks: list[View]) -> View:
    for mask in masks:
        is_bool = mask.type == "bool"
        scores = (
            graph.apply("where", mask, scores, -math.inf) if is_bool else graph.apply("add", scores, mask)
        )
    return scores


def _blind(graph: Graph, masks: list[View]) -> View:
    """Finds the queries that see no key, whose results are zeros. Any other NaN must stay one."""
    first, *others = [as_view(np.zeros(1))] * (masks[0].type == "bool") + masks
    biases = _masked(graph, first, others)
    return graph.apply("equal", formulas.reduce_keeping(graph, "max", biases, [-1]), -math.inf)


def _rotary_embedding(node: OnnxNode) -> Value:
    """The two elements that turn together get an axis of their own, so that it is one formula."""
    graph, positions = node.graph, node.optional(3)
    x = heads.split_heads(graph, node.x, node.attribute("num_heads")) if node.x.ndim == 3 else node.x
    depth, interleaved = node.attribute("rotary_embedding_dim") or x.shape[3], node.attribute("interleaved")
    axis, pair = (-1, (depth // 2, 2)) if interleaved else (-2, (2, depth // 2))
    tables = [
        node.input(at) if positions is None else gather(graph, node.input(at), 0, positions) for at in (1, 2)
    ]
    if depth % 2 or depth > x.shape[3] or any(one.shape[2:] != (depth // 2,) for one in tables):
        raise InputError(f"its cosines and sines do not fit {depth} of a head's {x.shape[3]} channels")
    cos, sin = (formulas.unsqueeze(graph, one, (1, axis)) for one in tables)
    pairs = graph.reshape(along(x, 3, slice(depth)), (*x.shape[:3], *pair))
    signs = np.array([[-1.0, 1.0]] if interleaved else [[-1.0], [1.0]])
    crossed = graph.apply("mul", along(pairs, axis, slice(None, None, -1)), sin, signs)
    y = graph.reshape(graph.apply("add", graph.apply("mul", pairs, cos), crossed), (*x.shape[:3], depth))
    if depth < x.shape[3]:
        y = graph.concatenate([y, along(x, 3, slice(depth, None))], 3)
    return heads.join_heads(graph, y) if node.x.ndim == 3 else y


OPERATORS: Operators = {"Attention": _attention, "RotaryEmbedding": _rotary_embedding}
