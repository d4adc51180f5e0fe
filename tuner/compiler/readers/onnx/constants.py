"""ONNX nodes that read only constants, which are worked out while a model loads."""

from collections.abc import Mapping

import numpy as np
from onnx import NodeProto, numpy_helper

from tuner.compiler.graph.builder import Graph
from tuner.compiler.interpreter import interpret
from tuner.compiler.readers.onnx.operators import translate
from tuner.compiler.readers.onnx.parsing import standard, subgraphs
from tuner.compiler.readers.onnx.reference import evaluate
from tuner.errors import InputError
from tuner.kernels.core.operands import Array

# ONNX's reference gets some forms of these wrong, so they mean for a constant what they mean for data.
_REARRANGING = ("Identity", "Dropout", "Slice", "Split")  # ours take arrays of any type
_INTERPRETED = (
    *("BatchNormalization", "Conv", "ConvTranspose", "Resize", "Upsample"),
    *("MaxPool", "AveragePool", "GlobalMaxPool"),
)
# Worked out as constants, these would give every run the same values.
_RANDOM = (
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Multinomial", "Bernoulli"),
)


def can_fold(node: NodeProto) -> bool:
    return standard(node) and node.op_type not in _RANDOM and not subgraphs(node)


def fold(node: NodeProto, opset: int, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Returns the node's outputs by name."""
    if node.op_type == "Constant" and node.attribute[0].name == "value":  # there can be hundreds
        return {node.output[0]: numpy_helper.to_array(node.attribute[0].t)}
    if node.op_type in _REARRANGING:
        return {name: np.asarray(y) for name, y in translate(node, opset, Graph("f32"), inputs).items()}
    # A batch norm that trains is how PyTorch standardises weights. Only the reference has that form.
    trains = any(one.name == "training_mode" and one.i for one in node.attribute)
    if node.op_type in _INTERPRETED and not trains:
        return {node.output[0]: _interpreted(node, opset, inputs)}
    try:
        with np.errstate(all="ignore"):
            return evaluate(node, opset, inputs)
    except InputError:
        raise
    except Exception as error:  # ONNX raises many kinds
        raise InputError(f"it fails on the constants or integer inputs that it reads ({error})") from error


def _interpreted(node: NodeProto, opset: int, inputs: Mapping[str, Array]) -> Array:
    """Runs the node as a model of its own, whose input is the node's first."""
    graph, x = Graph("f32"), inputs[node.input[0]]
    graph.input("x", x.shape, "float32")
    (result,) = translate(node, opset, graph, {**inputs, node.input[0]: graph.inputs["x"]}).values()
    graph.output("y", result, "float32")
    (y,) = interpret(graph, graph.steps, {"x": x.astype(np.float32)})
    if x.dtype.kind in "biu" and ((x.astype(np.float32) != x).any() or (y % 1).any()):
        raise InputError(f"it would have to round values of type {x.dtype}")
    return y.astype(x.dtype)
