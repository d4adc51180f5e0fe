"""The operators that ONNX Runtime's optimiser writes for transformers, as its CPU provider runs them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tuner.compiler.graph import formulas, heads
from tuner.compiler.graph.builder import Graph, Value, along, as_view
from tuner.compiler.graph.indexing import counting, diagonals, gather, not_from_end
from tuner.compiler.graph.products import matrix_product
from tuner.compiler.readers.onnx.node import OnnxNode, Operators
from tuner.compiler.readers.onnx.operators.attention import NO_CACHE, window
from tuner.compiler.readers.onnx.operators.normalisations import layer_normalization
from tuner.errors import InputError
from tuner.kernels.steps.estimates import FLOAT
from tuner.kernels.steps.view import View


def _plus(graph: Graph, x: Value, bias: Value | None) -> Value:
    return x if bias is None else graph.apply("add", x, bias)


def _gelu(node: OnnxNode, *, approximate: bool) -> Value:
    return formulas.gelu(node.graph, _plus(node.graph, node.x, node.optional(1)), approximate=approximate)


def _matmul(node: OnnxNode) -> Value:
    def operand(x: Value, name: str) -> Value:
        axes = list(range(x.ndim))
        if node.attribute(f"transBatch{name}") and x.ndim > 2:
            axes = [*axes[1:-1], 0, axes[-1]]
        return x.transpose([*axes[:-2], *axes[-2:][:: -1 if node.attribute(f"trans{name}") else 1]])

    y = matrix_product(node.graph, operand(node.x, "A"), operand(node.input(1), "B"))
    return y if node.attribute("alpha", 1) == 1 else node.graph.apply("mul", y, node.attribute("alpha"))


def _skip_normalization(node: OnnxNode, *, centred: bool) -> list[Value | None]:
    """The form that is not `centred` has no offset among its inputs. The statistics are only for training."""
    graph, offset = node.graph, node.optional(3) if centred else None
    total = graph.apply("add", _plus(graph, node.x, node.optional(3 + centred)), node.input(1))
    normal = formulas.normalise(graph, total, [-1], node.attribute("epsilon", 1e-12), centred=centred)
    return [formulas.affine(graph, normal.y, node.input(2), offset), None, None, total]


def _embed_normalization(node: OnnxNode) -> list[Value]:
    """Its second output counts the tokens that the mask keeps."""
    graph, (batch, tokens), mask, positions = node.graph, node.x.shape, node.optional(7), node.optional(8)

    def rows(table: int, indices: Value) -> Value:
        return gather(graph, node.input(table), 0, not_from_end(graph, indices))

    total = graph.apply("add", rows(2, node.x), rows(3, counting(tokens) if positions is None else positions))
    if (segments := node.optional(1)) is not None:
        total = graph.apply("add", total, rows(4, segments))
    normal = formulas.normalise(graph, total, [-1], node.attribute("epsilon", 1e-12))
    kept = as_view(np.zeros(batch, np.int32))
    if mask is not None:
        kept = graph.reduce("add", [1], graph.cast(graph.apply("equal", mask, 1), "int32"))
    return [formulas.affine(graph, normal.y, node.input(5), node.input(6)), kept, total]


def _attention(node: OnnxNode) -> Value:
    if node.optional(4) is not None or node.attribute("past_present_share_buffer"):
        raise InputError(NO_CACHE)
    if node.attribute("do_rotary"):
        raise InputError("do_rotary is not supported")
    projected = _plus(node.graph, matrix_product(node.graph, node.x, node.input(1)), node.optional(2))
    sizes = node.attribute("qkv_hidden_sizes") or [projected.shape[-1] // 3] * 3
    return _attended(node, formulas.split(projected, -1, sizes), node.optional(3))


def _multi_head_attention(node: OnnxNode) -> Value:
    if any(node.optional(number) is not None for number in range(6, 10)):
        raise InputError(NO_CACHE)
    parts = [one for at in range(3) if (one := node.optional(at)) is not None and one.ndim == 3]
    if len(parts) < 3:
        raise InputError("only separate queries, keys and values of three axes each are supported")
    if (bias := node.optional(3)) is not None:
        biases = formulas.split(bias, 0, [one.shape[-1] for one in parts])
        parts = [node.graph.apply("add", *pair) for pair in zip(parts, biases, strict=True)]
    return _attended(node, parts, node.optional(4))


def _attended(node: OnnxNode, parts: Sequence[Value], mask: Value | None) -> Value:
    graph, bias, hidden = node.graph, node.optional(5), node.attribute("mask_filter_value", -10000.0)
    q, k, v = (heads.split_heads(graph, one, node.attribute("num_heads")) for one in parts)
    batch, queries, keys = q.shape[0], q.shape[2], k.shape[2]
    if node.attribute("unidirectional") and queries != keys:
        raise InputError("unidirectional is supported only with as many queries as keys")

    def masked(scores: View, fit: heads.Fit) -> View:
        if mask is not None:
            view = as_view(mask)
            make = partial(_padding, graph, view, batch, keys, hidden)
            scores = graph.apply("add", scores, fit(graph.once(("padding", view, batch, keys, hidden), make)))
        if node.attribute("unidirectional"):
            earlier = diagonals(window(queries, keys, -1, 0), queries)
            scores = graph.apply("where", earlier, scores, float(FLOAT.min))
        return scores if bias is None else graph.apply("add", scores, fit(bias))

    return heads.join_heads(graph, heads.attend(graph, q, k, v, node.attribute("scale") or None, masked))


def _padding(graph: Graph, mask: View, batch: int, keys: int, hidden: float) -> View:
    """Returns what is added to the scores. A mask of one axis has each sequence's end, and then its start."""
    if mask.ndim in (2, 3):
        seen = graph.apply("greater", formulas.unsqueeze(graph, mask, (1, 2)[: 4 - mask.ndim]), 0)
    elif mask.shape in ((batch,), (2 * batch,)):
        limits = graph.reshape(mask, (-1, 1, 1, 1))
        seen = graph.apply("less", counting(keys), along(limits, 0, slice(batch)))
        if mask.size > batch:
            started = graph.apply("at_least", counting(keys), along(limits, 0, slice(batch, None)))
            seen = graph.apply("and", seen, started)
    else:
        raise InputError(f"a mask of shape {mask.shape} is not supported")
    return graph.apply("where", seen, 0.0, hidden)


_IN_ITS_DOMAIN: Operators = {
    "Attention": _attention,
    "MultiHeadAttention": _multi_head_attention,
    "SkipLayerNormalization": partial(_skip_normalization, centred=True),
    "SkipSimplifiedLayerNormalization": partial(_skip_normalization, centred=False),
    "EmbedLayerNormalization": _embed_normalization,
    "Gelu": partial(_gelu, approximate=False),
    "BiasGelu": partial(_gelu, approximate=False),
    "FastGelu": partial(_gelu, approximate=True),
    "QuickGelu": lambda node: formulas.swish(node.graph, node.x, node.attribute("alpha", 1.702)),
    "FusedMatMul": _matmul,
}
OPERATORS: Operators = {
    **{f"com.microsoft.{name}": one for name, one in _IN_ITS_DOMAIN.items()},
    "SimplifiedLayerNormalization": partial(layer_normalization, centred=False),
}
