"""Our own operators, for tensors that are padded at the end of one axis. See partition/lengths.py.

Their last input counts the units of padding, and the axis `along` has gained `rate` elements for each.
"""

import numpy as np

from tuner.compiler.graph import formulas
from tuner.compiler.graph.builder import Value
from tuner.compiler.readers.onnx.node import OnnxNode, Operators
from tuner.kernels.steps.view import View

DOMAIN = "tuner"
PADDING = "tuner padding"  # names that input


def _masked(node: OnnxNode, x: Value, *, averaged: bool) -> Value:
    """With `averaged`, the mean of the result is that of the true part."""
    graph, axis, rate = node.graph, node.attribute("along"), node.attribute("rate")
    length, apply = x.shape[axis], graph.apply

    def true_length() -> View:
        return apply("sub", length, apply("mul", node.inputs[-1], rate))

    def inside() -> View:
        return apply("less", np.arange(length, dtype=np.int32).reshape(-1, *[1] * (-1 - axis)), true_length())

    def share() -> View:
        return apply("div", float(length), graph.cast(true_length(), "float32"))

    x = apply("mul", x, graph.once(("share", length, rate), share)) if averaged else x
    return apply("where", graph.once(("inside", length, rate, axis), inside), x, 0)


def _instance_normalization(node: OnnxNode) -> Value:
    graph, axes = node.graph, range(2, node.x.ndim)

    def mean(x: Value) -> Value:
        return formulas.mean(graph, _masked(node, x, averaged=True), axes, keep=True)

    x = graph.apply("sub", node.x, mean(node.x))
    variance = graph.apply("add", mean(graph.apply("mul", x, x)), node.attribute("epsilon", 1e-5))
    scale, bias = (graph.reshape(node.input(at), (-1, *[1] * len(axes))) for at in (1, 2))
    return formulas.affine(graph, graph.apply("div", x, graph.apply("sqrt", variance)), scale, bias)


OPERATORS: Operators = {
    f"{DOMAIN}.Masked": lambda node: _masked(node, node.x, averaged=node.attribute("averaged")),
    f"{DOMAIN}.InstanceNormalization": _instance_normalization,
}
