"""The results of a node whose inputs are known, as its operator set and its types define them.

ONNX's NumPy reference does the work. It mostly knows only the newest meaning of an operator, and leaves the
types to NumPy, so both are put right here.
"""

import copy
import math
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import NodeProto, helper, shape_inference

from tuner.compiler.readers.onnx.parsing import attributes_of
from tuner.errors import InputError
from tuner.kernels.core.operands import Array

_OVER_ROWS = ("Softmax", "LogSoftmax", "Hardmax")
# These add nothing up, and may be given large weights.
_KEEP_HALVES = (
    *("BitCast", "Cast", "Concat", "Expand", "Gather"),
    *("Reshape", "Squeeze", "Transpose", "Unsqueeze"),
)
# Some releases of the reference ignore attributes of these, or disagree with ONNX Runtime about them.
_UNRELIABLE = ("RNN", "GRU", "LSTM", "LpPool", "LRN", "RoiAlign")


def evaluate(node: NodeProto, opset: int, feeds: Mapping[str, Array]) -> dict[str, Array]:
    """Returns the node's outputs by name. A fault may raise any kind of exception."""
    if node.op_type in _UNRELIABLE:
        raise InputError("this operator is not supported, even on constants")
    types = _result_types(node, opset, feeds)
    if types and node.op_type not in _KEEP_HALVES:  # NumPy would keep a running sum of halves in a half
        feeds = {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in feeds.items()}
    results = zip(filter(None, node.output), _results(node, opset, feeds), strict=True)
    return {name: np.asarray(result, types.get(name)) for name, result in results}


def _result_types(node: NodeProto, opset: int, feeds: Mapping[str, Array]) -> dict[str, np.dtype]:
    """This also checks the node's attributes and input types against the operator set."""
    schema = onnx.defs.get_schema(node.op_type, opset)
    given = {name: _type_of(x, None) for name, x in feeds.items()}
    named = copy.copy(node)  # an output that nothing reads may have lost its name
    named.output[:] = [name or f"unread output {at}" for at, name in enumerate(node.output)]
    found = shape_inference.infer_node_outputs(schema, named, given)
    if any(kind.WhichOneof("value") not in ("tensor_type", None) for kind in found.values()):
        raise InputError("sequences and optional values are not supported")
    elements = {name: kind.tensor_type.elem_type for name, kind in found.items()}
    return {name: helper.tensor_dtype_to_np_dtype(element) for name, element in elements.items() if element}


def _results(node: NodeProto, opset: int, feeds: Mapping[str, Array]) -> list[Array]:
    kind, inputs = node.op_type, [feeds[name] for name in node.input if name]
    attributes = attributes_of(node)
    if kind in ("Squeeze", "Unsqueeze"):  # the reference takes the axes of early sets one at a time
        axes = tuple(inputs[1].ravel() if len(inputs) > 1 else attributes.get("axes", ()))
        return [inputs[0].squeeze(axes or None) if kind == "Squeeze" else np.expand_dims(inputs[0], axes)]
    if kind in _OVER_ROWS and opset < 13:  # a row was all the axes from the given one on
        shape = inputs[0].shape
        rows = inputs[0].reshape(-1, math.prod(shape[range(len(shape))[attributes.get("axis", 1)] :]))
        (result,) = _reference(helper.make_node(kind, ["x"], ["y"]), 13, {"x": rows})
        return [result.reshape(shape)]
    if kind == "Div" and inputs[0].dtype.kind in "iu":  # older references go through a float
        return [(inputs[0] - np.fmod(*inputs)) // inputs[1]]
    if kind == "OneHot":  # the reference does not cut the fractions off its indices
        return _reference(node, opset, {**feeds, node.input[0]: inputs[0].astype(np.int64)})
    return _reference(node, opset, feeds)


def _reference(node: NodeProto, opset: int, feeds: Mapping[str, Array]) -> list[Array]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and many models need none

    inputs = [helper.make_value_info(name, _type_of(x, x.shape)) for name, x in feeds.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "constants", inputs, outputs)
    return [np.asarray(one) for one in ReferenceEvaluator(graph, opsets={"": opset}).run(None, dict(feeds))]


def _type_of(x: Array, shape: tuple[int, ...] | None) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)
