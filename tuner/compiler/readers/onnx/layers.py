"""The convolutions of an ONNX model. Only shapes are read, so external weight files need not be there."""

import math
from collections.abc import Mapping
from dataclasses import replace

from onnx import ModelProto, NodeProto, TensorProto, numpy_helper

from tuner.compiler.graph.builder import Graph
from tuner.compiler.readers.input_sizes import InputSizes, Lost, OpenShape, agrees
from tuner.compiler.readers.layers import (
    BIAS,
    OPAQUE,
    TRANSPARENT,
    ListedNode,
    clamp_kind,
    fused,
    listed_layers,
    per_channel,
)
from tuner.compiler.readers.onnx.images import window_of
from tuner.compiler.readers.onnx.node import OnnxNode
from tuner.compiler.readers.onnx.parsing import (
    OF_SHAPES,
    attributes_of,
    damage_reported,
    describe_operator,
    inputs_of,
    opset_of,
    reads,
    standard,
)
from tuner.compiler.readers.onnx.shapes import Inference, KnownTensors, TensorFacts, tensor_of
from tuner.entries import IN_CONTROL_FLOW, THREE_D, TRANSPOSED, Entry, note
from tuner.errors import InputError
from tuner.files import located
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.network import Skipped
from tuner.kernels.steps.view import View

_OPERANDS = {  # where the weights and the bias are among the inputs
    "Conv": (1, 2),
    "FusedConv": (1, 2),
    "ConvInteger": (1, None),
    "QLinearConv": (3, 8),
}
_KINDS: dict[str | None, str] = {
    "Relu": "relu",
    "LeakyRelu": "leaky_relu",
    "QLinearLeakyRelu": "leaky_relu",
    "BatchNormalization": BIAS,
    **dict.fromkeys(("Identity", "Dropout", "QuantizeLinear", "DequantizeLinear"), TRANSPARENT),
}


@damage_reported()
def onnx_layers(model: ModelProto, sizes: InputSizes) -> list[Entry]:
    inputs = {info.name: tensor_of(info.type) for info in inputs_of(model)}
    stored = {name: tensor.declared for name, tensor in inputs.items()}
    shapes, entries = sizes.settle(stored), list[Entry]()
    trust_stored = all(agrees(stored[name] or shape, shape) for name, shape in sizes.changed.items())
    top: KnownTensors = {name: replace(tensor, shape=shapes[name]) for name, tensor in inputs.items()}
    for graph, known in Inference(opset_of(model), trust_stored).walk(model.graph, top):
        sources = {one.output[0]: one.input[0] for one in graph.node if one.op_type == "DequantizeLinear"}
        nodes = [_listed(one, known, sources, sizes) for one in graph.node if one.op_type not in OF_SHAPES]
        own = list(listed_layers(nodes, {output.name for output in graph.output}))
        if own and known is not top:
            note(f"{sizes.source}: {IN_CONTROL_FLOW}")
        entries += own
    return entries


def _listed(
    node: NodeProto, known: KnownTensors, sources: Mapping[str, str], sizes: InputSizes
) -> ListedNode:
    """`sources` has the quantised tensor behind each dequantised one."""
    listed = ListedNode(list(reads(node)), next(iter(node.output), None))
    name = str(node.name or listed.result or node.op_type)
    if node.op_type in _OPERANDS and (standard(node) or node.op_type == "FusedConv"):
        with located(f"node {name}"):
            layer = _layer(node, name, known, sizes)
        # A float Conv whose input and weights are both dequantised runs in the input's quantised type.
        data, weights = node.input[0], node.input[_OPERANDS[node.op_type][0]]
        typed_as = [sources[data]] if data in sources and weights in sources else [data, weights]
        element = next(filter(None, (known[one].elem_type for one in typed_as)), TensorProto.UNDEFINED)
        result = None if node.op_type == "FusedConv" else listed.result
        return listed._replace(result=result, layer=layer, dtype=TensorProto.DataType.Name(element).lower())
    if "Conv" in node.op_type.replace("Convert", ""):
        reason = TRANSPOSED if "ConvTranspose" in node.op_type else f"the operator {describe_operator(node)}"
        return listed._replace(layer=Skipped(name, reason))
    first = int(node.op_type in ("Add", "Mul") and known.get(_input(node, 0), TensorFacts()).constant)
    taken, other = (known.get(_input(node, at), TensorFacts()) for at in (first, 1 - first))
    return listed._replace(data=_input(node, first), kind=_kind(node, taken.shape or (), other, known))


def _layer(node: NodeProto, name: str, known: KnownTensors, sizes: InputSizes) -> Layer | Skipped:
    weights_at, bias_at = _OPERANDS[node.op_type]
    if not (_input(node, 0) and _input(node, weights_at) and node.output):
        raise InputError("it lacks its input, weights or output")
    data, weights = known[node.input[0]], known[node.input[weights_at]]
    if max(len(data.shape or ()), len(weights.shape or ())) > 4:
        return Skipped(name, THREE_D)
    if not (data.shape and weights.shape and weights.sized) or None in data.shape[2:]:
        return sizes.unsized(name, data.lost or weights.lost or Lost("its input"))
    if data.shape[0] is None:
        note(f"{sizes.source}: a batch that only a run decides is taken as 1")
    attributes, filters = attributes_of(node), [size or 0 for size in weights.shape]
    groups = attributes.get("group", 1)
    shape = [
        data.shape[0] or 1,
        data.shape[1] or filters[1] * groups,
        *(size or 0 for size in data.shape[2:]),
    ]
    window = window_of(OnnxNode(node, 0, Graph(None), [View.new(shape)]), filters[2:])
    layer = window.layer(name, shape, filters, groups, "nchw", bias=bool(bias_at and _input(node, bias_at)))
    activation, limits = attributes.get("activation"), attributes.get("activation_params", (None, None))
    return fused(layer, [clamp_kind(*limits) if activation == "Clip" else _KINDS.get(activation, OPAQUE)])


def _kind(node: NodeProto, shape: OpenShape, other: TensorFacts, known: KnownTensors) -> str:
    """Says what the node does to an input of this shape, if `other` is its second operand."""
    of_channels = per_channel(other.shape, 1 - len(shape))
    if node.op_type in ("Add", "Mul") and other.constant and of_channels:
        return BIAS if node.op_type == "Add" else TRANSPARENT
    if node.op_type == "PRelu":  # before opset 7, the slopes were a plain vector
        return "prelu" if of_channels or other.shape == shape[1:2] != shape[-1:] else OPAQUE
    if node.op_type == "Clip":
        return clamp_kind(_bound(node, 1, "min", known), _bound(node, 2, "max", known))
    return _KINDS.get(node.op_type, OPAQUE)


def _bound(clip: NodeProto, index: int, attribute: str, known: KnownTensors) -> float | None:
    """It is an attribute before opset 11, and an input since."""
    if not _input(clip, index):
        return attributes_of(clip).get(attribute)
    value = known[clip.input[index]].value
    return math.nan if value is None else float(numpy_helper.to_array(value).item())


def _input(node: NodeProto, index: int) -> str:
    return str(node.input[index]) if index < len(node.input) else ""
