"""The convolutions of an ONNX model. Only shapes are read, so external weight files need not be there."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from tuner.compiler.readers.input_sizes import MAX_VALUE_ELEMENTS, InputSizes, Lost, agrees
from tuner.compiler.readers.layers import (
    BIAS,
    OTHER,
    TRANSPARENT,
    clamp_kind,
    convolution,
    fused,
    per_channel,
)
from tuner.compiler.readers.onnx.shapes import (
    OF_SHAPES,
    Inference,
    KnownTensors,
    TensorFacts,
    describe_operator,
    reads,
    standard,
    subgraphs,
    tensor_of,
)
from tuner.entries import IN_CONTROL_FLOW, THREE_D, TRANSPOSED, Entry, note, typed
from tuner.errors import InputError
from tuner.files import check_count, located
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.network import Skipped

_OPERANDS = {  # where the weights and the bias are among the inputs
    "Conv": (1, 2),
    "FusedConv": (1, 2),
    "ConvInteger": (1, None),
    "QLinearConv": (3, 8),
}
_KINDS = {
    "Relu": "relu",
    "LeakyRelu": "leaky_relu",
    "QLinearLeakyRelu": "leaky_relu",
    "BatchNormalization": BIAS,
    **dict.fromkeys(("Identity", "Dropout", "QuantizeLinear", "DequantizeLinear"), TRANSPARENT),
}
_AUTO_PADS = {b"SAME_UPPER": "same", b"SAME_LOWER": "same_lower"}


def read_onnx(data: bytes, sizes: InputSizes) -> list[Entry]:
    with damage_reported():
        return list(_entries(parse(data, with_weights=False), sizes))


@contextmanager
def damage_reported() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        DecodeError,
        onnx.checker.ValidationError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"not an ONNX model, or a damaged or truncated one ({error})") from error


def parse(data: bytes, *, with_weights: bool) -> ModelProto:
    model: ModelProto = ModelProto.FromString(data)
    if not model.HasField("graph") or not model.opset_import:
        raise ValueError("it has no graph or no operator set")
    check_count(len(model.graph.node), "nodes")
    check_count(_inlined_size(model), "nodes")
    if not model.functions:
        return model
    for weights in model.graph.initializer:  # inlining copies the model
        if not with_weights and math.prod(weights.dims) > MAX_VALUE_ELEMENTS:
            weights.ClearField("raw_data")
    return onnx.inliner.inline_local_functions(model)


def _inlined_size(model: ModelProto) -> int:
    """How many nodes there are once every call of a function is replaced by its body."""

    def calls(nodes: Iterable[NodeProto]) -> Iterator[tuple[str, str, str]]:
        for node in nodes:
            yield node.domain, node.op_type, node.overload
            for graph in subgraphs(node):
                yield from calls(graph.node)

    bodies = {(f.domain, f.name, f.overload): list(calls(f.node)) for f in model.functions}
    counts: dict[tuple[str, str, str], int] = {}
    try:
        for function in TopologicalSorter(bodies).static_order():
            counts[function] = sum(counts[call] for call in bodies.get(function, ())) or 1
    except CycleError as error:
        raise InputError(f"the function {error.args[1][0][1]} calls itself") from error
    return sum(counts.get(call, 1) for call in calls(model.graph.node))


def _entries(model: ModelProto, sizes: InputSizes) -> Iterator[Entry]:
    weights = {tensor.name for tensor in model.graph.initializer}  # old models list them as inputs too
    inputs = {info.name: tensor_of(info.type) for info in model.graph.input if info.name not in weights}
    stored = {
        name: tensor.shape and tuple(size or None for size in tensor.shape) for name, tensor in inputs.items()
    }
    shapes = sizes.settle(stored)
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 1)
    trust_stored = all(agrees(stored[name] or shape, shape) for name, shape in sizes.changed.items())
    top: KnownTensors = {name: replace(tensor, shape=shapes[name]) for name, tensor in inputs.items()}
    for graph, scope in Inference(opset, trust_stored).walk(model.graph, top):
        entries = list(_Graph(graph, scope, sizes).entries())
        if entries and scope is not top:
            note(f"{sizes.source}: {IN_CONTROL_FLOW}")
        yield from entries


class _Graph:
    def __init__(self, graph: GraphProto, scope: KnownTensors, sizes: InputSizes) -> None:
        self.graph, self.scope, self.sizes = graph, scope, sizes
        self.writers = {name: node for node in graph.node for name in node.output}
        self.readers: dict[str, list[NodeProto | None]] = defaultdict(list)
        for node in graph.node:
            if node.op_type not in OF_SHAPES:
                for name in reads(node):
                    self.readers[name].append(node)
        for output in graph.output:
            self.readers[output.name].append(None)

    def entries(self) -> Iterator[Entry]:
        for node in self.graph.node:
            name = str(node.name or next(iter(node.output), node.op_type))
            if node.op_type in _OPERANDS and (standard(node) or node.op_type == "FusedConv"):
                with located(f"node {name}"):
                    yield self._entry(node, name)
            elif "ConvTranspose" in node.op_type:
                yield Skipped(name, TRANSPOSED)
            elif "Conv" in node.op_type.replace("Convert", ""):
                yield Skipped(name, f"the operator {describe_operator(node)}")

    def _entry(self, node: NodeProto, name: str) -> Entry:
        weights_at, bias_at = _OPERANDS[node.op_type]
        if not (_input(node, 0) and _input(node, weights_at) and node.output):
            raise InputError("it lacks its input, weights or output")
        data, weights = self.scope[node.input[0]], self.scope[node.input[weights_at]]
        if max(len(data.shape or ()), len(weights.shape or ())) > 4:
            return Skipped(name, THREE_D)
        attributes = _attributes(node)
        groups = attributes.get("group", 1)
        if not (data.shape and weights.shape and weights.sized) or None in data.shape[2:]:
            return self.sizes.unsized(name, data.lost or weights.lost or Lost("its input"))
        if data.shape[0] is None:
            note(f"{self.sizes.source}: a batch that only a run decides is taken as 1")
        filters = [size or 0 for size in weights.shape]
        axes = len(filters) - 2
        if list(attributes.get("kernel_shape", filters[2:])) != filters[2:]:
            raise InputError(
                f"its kernel_shape is {attributes['kernel_shape']}, but its weights have {filters[2:]}"
            )
        layer = convolution(
            name,
            [
                data.shape[0] or 1,
                data.shape[1] or filters[1] * groups,
                *(size or 0 for size in data.shape[2:]),
            ],
            filters,
            stride=attributes.get("strides", [1] * axes),
            dilation=attributes.get("dilations", [1] * axes),
            padding=_padding(attributes, axes),
            groups=groups,
            layout="nchw",
            bias=bias_at is not None and bool(_input(node, bias_at)),
        )
        return typed(fused(layer, self._followers(node, layer, axes)), self._dtype(node, data, weights))

    def _dtype(self, node: NodeProto, data: TensorFacts, weights: TensorFacts) -> str:
        """A float Conv whose input and weights are both dequantised runs in the input's quantised type."""
        elem_type = data.elem_type or weights.elem_type
        writers = [self.writers.get(name) for name in node.input[:2]]
        sources = [writer.input[0] for writer in writers if writer and writer.op_type == "DequantizeLinear"]
        if len(sources) == 2:
            elem_type = self.scope[sources[0]].elem_type
        return str(TensorProto.DataType.Name(elem_type)).lower()

    def _followers(self, node: NodeProto, layer: Layer, axes: int) -> Iterator[str]:
        if node.op_type == "FusedConv":
            attributes = _attributes(node)
            activation = attributes.get("activation", b"").decode()
            clamp = attributes.get("activation_params", (None, None))
            yield clamp_kind(*clamp) if activation == "Clip" else _KINDS.get(activation, OTHER)
        for _ in self.graph.node:  # a damaged graph may write one name twice, and so go round in a circle
            name = node.output[0]
            if len(self.readers[name]) != 1 or (reader := self.readers[name][0]) is None:
                return
            node = reader
            other = self.scope.get(_input(node, int(node.input[:1] == [name])), TensorFacts())
            if node.op_type in ("Add", "Mul"):
                folds = other.constant and per_channel(other.shape, -1 - axes)
                yield OTHER if not folds else BIAS if node.op_type == "Add" else TRANSPARENT
            elif _input(node, 0) != name:
                return
            elif node.op_type == "PRelu":  # before opset 7, the slopes were a plain vector
                vector = other.shape == (layer.out_channels,) and layer.out_channels != layer.out_width
                yield "prelu" if vector or per_channel(other.shape, -1 - axes) else OTHER
            elif node.op_type == "Clip":
                yield clamp_kind(self._bound(node, 1, "min"), self._bound(node, 2, "max"))
            else:
                yield _KINDS.get(node.op_type, OTHER)

    def _bound(self, clip: NodeProto, index: int, attribute: str) -> float | None:
        """An attribute before opset 11, and an input since."""
        if not _input(clip, index):
            bound: float | None = _attributes(clip).get(attribute)
            return bound
        value = self.scope[clip.input[index]].value
        return math.nan if value is None else float(numpy_helper.to_array(value).item())


def _input(node: NodeProto, index: int) -> str:
    return str(node.input[index]) if index < len(node.input) else ""


def _attributes(node: NodeProto) -> dict[str, Any]:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


def _padding(attributes: dict[str, Any], axes: int) -> str | list[int]:
    mode = attributes.get("auto_pad") or b"NOTSET"
    if mode in _AUTO_PADS:
        return _AUTO_PADS[mode]
    if mode not in (b"NOTSET", b"VALID"):
        raise InputError(f"unknown auto_pad {mode!r}")
    pads = attributes.get("pads", [0] * 2 * axes) if mode == b"NOTSET" else [0] * 2 * axes
    return [pad for axis in range(axes) for pad in pads[axis::axes]]  # stored as all starts, then all ends
