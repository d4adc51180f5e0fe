"""The table of ONNX's operators, with the matrix products and those that only move data."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from onnx import NodeProto

from tuner.compiler.graph import formulas, images
from tuner.compiler.graph.builder import Graph, Value, along, as_view
from tuner.compiler.graph.einsum import einsum
from tuner.compiler.graph.indexing import expand
from tuner.compiler.graph.quantised import multiply_matrices
from tuner.compiler.readers.onnx import images as onnx_images
from tuner.compiler.readers.onnx.node import OnnxNode, Operators
from tuner.compiler.readers.onnx.operators import (
    attention,
    elementwise,
    fused,
    indexing,
    normalisations,
    padded,
    quantised,
    reductions,
)
from tuner.compiler.readers.onnx.parsing import operator_name
from tuner.compiler.readers.onnx.resize import resize
from tuner.errors import InputError
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.steps.view import View


def translate(node: NodeProto, opset: int, graph: Graph, inputs: Mapping[str, Value]) -> dict[str, Value]:
    """Adds the node to the graph, and returns its outputs by name."""
    if not (operator := OPERATORS.get(operator_name(node))):
        raise InputError("this operator is not supported")
    found = operator(OnnxNode(node, opset, graph, [inputs.get(name) for name in node.input]))
    results = zip(node.output, found if isinstance(found, Sequence) else [found], strict=False)
    named = {name: result for name, result in results if name and result is not None}
    if lacking := [at for at, name in enumerate(node.output, 1) if name and name not in named]:
        raise InputError(f"its output {lacking[0]} is not supported")
    return named


def settings_of(node: NodeProto) -> list[str]:
    """Names the inputs that must be constant."""
    return list(filter(None, node.input[_SETTINGS.get(node.op_type, slice(0))]))


def _gemm(node: OnnxNode) -> Value:
    if node.input(1).ndim != 2:
        raise InputError("its second input must be a matrix")
    a, b = (
        x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
        if node.attribute(name) and x.ndim > 1
        else x
        for x, name in zip(node.inputs[:2], ("transA", "transB"), strict=True)
    )

    def scaled(x: Value, name: str) -> Value:
        return x if node.attribute(name, 1) == 1 else node.graph.apply("mul", x, node.attribute(name))

    product, c = scaled(multiply_matrices(node.graph, a, b), "alpha"), node.optional(2)
    if c is None or node.attribute("beta") == 0:
        return product
    if np.broadcast_shapes(product.shape, c.shape) != product.shape:
        raise InputError(f"its third input, of shape {c.shape}, does not fit a product of {product.shape}")
    return node.graph.apply("add", product, scaled(c, "beta"))


def _split(node: OnnxNode) -> list[Value]:
    axis, count = node.axis(0), node.outputs
    whole = node.x.shape[axis]
    part = ceil_div(whole, node.attribute("num_outputs", count))
    sizes = node.numbers(1, "split") or [*[part] * (count - 1), whole - part * (count - 1)]
    if len(sizes) != count:
        raise InputError(f"it has {count} outputs for the parts {sizes}")
    return formulas.split(node.x, axis, sizes)


def _slice(node: OnnxNode) -> Value:
    x, starts, ends = node.x, node.numbers(1, "starts"), node.numbers(2, "ends")
    axes, steps = node.numbers(3, "axes", range(len(starts))), node.numbers(4, "steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = along(x, axis, slice(max(start, -x.shape[axis]), end, step))
    return x


def _pad(node: OnnxNode) -> Value:
    x, pads, mode = (
        node.x,
        node.numbers(1, "pads"),
        node.choice("mode", "constant", "reflect", "edge", "wrap"),
    )
    axes, widths = node.numbers(3, "axes", range(x.ndim)), [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if -min(before, 0) - min(after, 0) > x.shape[axis]:
            raise InputError(f"its pads cut more than the {x.shape[axis]} elements off axis {axis}")
        widths[axis] = before, after
    if mode != "constant":
        return formulas.pad_with_itself(node.graph, x, widths, mode)
    if (fill := node.optional(2)) is None or not fill.size:
        return node.graph.pad(x, widths, node.attribute("value", 0.0))
    if not isinstance(fill, View) and float(fill.item()) == fill.item():  # a view's padding is a float
        return node.graph.pad(x, widths, float(fill.item()))
    inside = node.graph.pad(expand(np.array(True), x.shape), widths)
    return node.graph.apply("where", inside, node.graph.pad(as_view(x), widths), node.graph.reshape(fill, ()))


def _reshape(node: OnnxNode) -> Value:
    wanted, literal = node.numbers(1, "shape"), node.attribute("allowzero")
    return node.graph.reshape(
        node.x, [size if size or literal else node.x.shape[at] for at, size in enumerate(wanted)]
    )


def _flatten(node: OnnxNode) -> Value:
    axis = node.x.ndim if node.attribute("axis", 1) == node.x.ndim else node.axis(1)
    return node.graph.reshape(node.x, (math.prod(node.x.shape[:axis]), -1))


def _transpose(node: OnnxNode) -> Value:
    axes = node.attribute("perm") or range(node.x.ndim)[::-1]
    if sorted(axes) != list(range(node.x.ndim)):
        raise InputError(f"its perm {axes} is no order of {node.x.ndim} axes")
    return node.x.transpose(axes)


def _space_to_depth(node: OnnxNode) -> Value:
    channels_first = node.choice("mode", "DCR", "CRD") == "CRD"
    return images.space_to_depth(
        node.graph, node.x, node.attribute("blocksize"), channels_first=channels_first
    )


def _dropout(node: OnnxNode) -> Value:
    if any(node.numbers(2, "training_mode", ())) and any(node.numbers(1, "ratio", [0.5])):
        raise InputError("training_mode is not supported")
    return node.x


OPERATORS: Operators = {
    **attention.OPERATORS,
    **elementwise.OPERATORS,
    **fused.OPERATORS,
    **indexing.OPERATORS,
    **normalisations.OPERATORS,
    **padded.OPERATORS,
    **quantised.OPERATORS,
    **reductions.OPERATORS,
    "Conv": onnx_images.conv,
    "ConvTranspose": onnx_images.conv_transpose,
    "Gemm": _gemm,
    "MatMul": lambda node: multiply_matrices(node.graph, *node.inputs),
    "Einsum": lambda node: einsum(node.graph, node.attribute("equation"), node.inputs),
    "MaxPool": partial(onnx_images.pool, average=False),
    "AveragePool": partial(onnx_images.pool, average=True),
    "GlobalAveragePool": onnx_images.global_average_pool,
    "GlobalMaxPool": lambda node: formulas.reduce_keeping(node.graph, "max", node.x, range(2, node.x.ndim)),
    "Concat": lambda node: node.graph.concatenate(node.inputs, node.axis()),
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
    "Transpose": _transpose,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": lambda node: formulas.squeeze(node.graph, node.x, node.numbers(1, "axes", ())),
    "Unsqueeze": lambda node: formulas.unsqueeze(node.graph, node.x, node.numbers(1, "axes")),
    "Resize": resize,
    "Upsample": resize,
    "DepthToSpace": lambda node: images.depth_to_space(
        node.graph,
        node.x,
        node.attribute("blocksize"),
        channels_first=node.choice("mode", "DCR", "CRD") == "CRD",
    ),
    "SpaceToDepth": _space_to_depth,
    "Identity": lambda node: node.x,
    "Dropout": _dropout,
}
UNFOLDED = {*fused.OPERATORS, *quantised.UNFOLDED}  # these are translated even where they read only constants

_SETTINGS = {
    **dict.fromkeys(("Split", "Slice", "Resize", "Upsample", "Dropout"), slice(1, None)),
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze", "Expand", "Tile", "OneHot"), slice(1, 2)),
    **dict.fromkeys((*reductions.REDUCTIONS, "CumSum", "TopK"), slice(1, 2)),
    "Pad": slice(1, None, 2),
}
