"""ONNX's normalisations."""

from functools import partial

import numpy as np

from tuner.compiler.graph import formulas
from tuner.compiler.graph.builder import Value, as_view
from tuner.compiler.readers.onnx.node import OnnxNode, Operators
from tuner.errors import InputError


def _batch(node: OnnxNode) -> Value:
    if node.attribute("training_mode") or node.outputs > 1:  # before set 14, only its outputs tell
        raise InputError("training_mode is not supported")
    graph, epsilon = node.graph, node.attribute("epsilon", 1e-5)
    shape = (-1, *[1] * (node.x.ndim - 2))
    scale, bias, mean, variance = (graph.reshape(one, shape) for one in node.inputs[1:])
    if all(isinstance(one, np.ndarray) for one in (scale, bias, mean, variance)):
        factor = np.asarray(scale, float) / np.sqrt(np.asarray(variance, float) + epsilon)
        return graph.apply("add", graph.apply("mul", node.x, factor), bias - factor * np.asarray(mean))
    deviation = graph.apply("sqrt", graph.apply("add", variance, epsilon))
    normal = graph.apply("div", graph.apply("sub", node.x, mean), deviation)
    return graph.apply("add", graph.apply("mul", normal, scale), bias)


def layer_normalization(node: OnnxNode, *, centred: bool) -> list[Value]:
    axes, epsilon = range(node.axis(-1), node.x.ndim), node.attribute("epsilon", 1e-5)
    normal = formulas.normalise(node.graph, node.x, axes, epsilon, centred=centred)
    y = formulas.affine(node.graph, normal.y, node.input(1), node.optional(2))
    return [y, normal.factor] if normal.mean is None else [y, normal.mean, normal.factor]


def _in_groups(node: OnnxNode, x: Value, groups: int, scales: int) -> Value:
    """`x` has the values of the node's input, whose shape the result gets."""
    graph, (batch, channels, *space) = node.graph, x.shape
    if groups < 1 or channels % groups:
        raise InputError(f"its {channels} channels cannot be split into {groups} groups")
    if {node.input(1).size, node.input(2).size} != {scales}:
        raise InputError(f"its scale and its bias must each have {scales} values")
    x = graph.reshape(x, (batch, groups, -1, *space))
    normal = formulas.normalise(graph, x, range(2, x.ndim), node.attribute("epsilon", 1e-5))
    scale, bias = (graph.reshape(node.input(at), (groups, -1, *[1] * len(space))) for at in (1, 2))
    return graph.reshape(formulas.affine(graph, normal.y, scale, bias), node.x.shape)


def _group(node: OnnxNode) -> Value:
    """Before operator set 21, it had a scale and a bias for each group, and not for each channel."""
    groups = node.attribute("num_groups", 0)
    return _in_groups(node, node.x, groups, groups if node.opset < 21 else node.x.shape[1])


def _instance(node: OnnxNode) -> Value:
    """PyTorch writes a group norm as this between two reshapes, whose copies would leave NHWC."""
    (batch, groups, *_), original = node.x.shape, node.graph.before_reshape(as_view(node.x))
    has_groups = original.ndim > 1 and original.shape[0] == batch and original.shape[1] % groups == 0
    return _in_groups(node, original if has_groups else node.x, groups, groups)


def _lp(node: OnnxNode) -> Value:
    """It first brings the largest element near to 1, so that the sum neither overflows nor vanishes."""
    graph, apply, axes, order = node.graph, node.graph.apply, [node.axis(-1)], node.attribute("p", 2)
    if order not in (1, 2):
        raise InputError(f"its p must be 1 or 2, not {order}")
    largest = formulas.reduce_keeping(graph, "max", apply("abs", node.x), axes)
    x = apply("div", node.x, formulas.clip(graph, largest, 1e-30, 1e30))
    total = formulas.reduce_keeping(graph, "add", apply("abs", x) if order == 1 else apply("mul", x, x), axes)
    return apply("div", x, apply("max", total if order == 1 else apply("sqrt", total), 1e-30))


def _mean_variance(node: OnnxNode) -> Value:
    graph, axes = node.graph, node.attribute("axes", [0, 2, 3]) or range(node.x.ndim)
    x = graph.apply("sub", node.x, formulas.mean(graph, node.x, axes, keep=True))
    deviation = graph.apply("sqrt", formulas.mean(graph, graph.apply("mul", x, x), axes, keep=True))
    return graph.apply("div", x, graph.apply("add", deviation, node.attribute("epsilon", 1e-9)))


OPERATORS: Operators = {
    "BatchNormalization": _batch,
    "LayerNormalization": partial(layer_normalization, centred=True),
    "RMSNormalization": partial(layer_normalization, centred=False),
    "GroupNormalization": _group,
    "InstanceNormalization": _instance,
    "LpNormalization": _lp,
    "MeanVarianceNormalization": _mean_variance,
}
