"""What is known of a model's tensors before it runs."""

import math
from collections.abc import Collection
from typing import Any

from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from tuner.compiler.readers.input_sizes import OpenShape
from tuner.compiler.readers.onnx.constants import can_fold, fold
from tuner.compiler.readers.onnx.operators import OPERATORS, settings_of
from tuner.compiler.readers.onnx.parsing import (
    OF_SHAPES,
    inputs_of,
    label_of,
    needed,
    operator_name,
    opset_of,
    reads,
)
from tuner.compiler.readers.onnx.partition.sessions import open_session
from tuner.compiler.readers.onnx.shapes import tensor_of
from tuner.kernels.core.operands import Array

# Of the operators that we lack, these have outputs whose sizes follow from the sizes of their inputs alone.
_KEEPING_SIZES = {
    *("LSTM", "GRU", "RNN", "LRN", "LpPool", "GlobalLpPool", "Det", "EyeLike", "ReverseSequence", "RoiAlign"),
    *("ScatterND", "ScatterElements", "Scatter", "TensorScatter", "DeformConv", "MaxRoiPool", "CumProd"),
    *("RandomNormalLike", "RandomUniformLike", "Bernoulli", *OF_SHAPES),
}
_LARGEST_KEPT = 1024  # elements of a weight whose values may matter for a shape


class Facts:
    """`types` are those of `types_in`, and `refused` are the labels of nodes that we cannot work out.

    The `steady` nodes read only constants and sizes that do not vary. Each part repeats those that it needs.
    """

    def __init__(self, model: ModelProto, types: dict[str, TypeProto], refused: Collection[str]) -> None:
        self.model, self.types, self.opset = model, types, opset_of(model)
        self.weights = {one.name: one for one in model.graph.initializer}
        self.all_nodes = needed(model)
        self.steady: dict[str, NodeProto] = {}  # by each of their outputs
        self.nodes: list[NodeProto] = []  # the others, in their order
        # These tensors may have another size in every run. An input of few axes is a sequence, where an
        # image mostly keeps its size.
        self.varying = {
            one.name
            for one in inputs_of(model)
            if (shape := self.shape(one.name)) and len(shape) < 4 and None in shape[1:]
        }
        for node in self.all_nodes:
            read, kind = set(reads(node)), operator_name(node)
            known = not read & self.varying if kind in OF_SHAPES else all(map(self.is_steady, read))
            if known and can_fold(node) and label_of(node) not in refused:
                self.steady |= dict.fromkeys(filter(None, node.output), node)
                continue
            self.nodes.append(node)
            deciding = settings_of(node) if kind in OPERATORS else () if kind in _KEEPING_SIZES else read
            if read & self.varying or not all(map(self.is_steady, deciding)):
                self.varying |= {
                    name for name in node.output if name and None in (self.shape(name) or [None])
                }

    def is_steady(self, name: str) -> bool:
        return name in self.weights or name in self.steady

    def shape(self, name: str) -> OpenShape | None:
        return tensor_of(self.types[name]).declared if name in self.types else None

    def element(self, name: str) -> str:
        number = self.types[name].tensor_type.elem_type if name in self.types else 0
        return str(helper.tensor_dtype_to_np_dtype(number).name) if number else "no tensor"

    def numbers(self, name: str) -> list[Any] | None:
        """Returns the values of a constant."""
        try:
            return list(self._value(name).ravel().tolist())
        except (KeyError, ValueError):
            return None

    def _value(self, name: str) -> Array:
        if name in self.weights:
            return numpy_helper.to_array(self.weights[name])
        node = self.steady[name]
        return fold(node, self.opset, {one: self._value(one) for one in node.input if one})[name]


def types_in(model: ModelProto) -> dict[str, TypeProto]:
    """Asks ONNX Runtime, which knows more operators than ONNX does. It gets large weights without values."""
    graph, nodes = model.graph, needed(model)
    stored = [helper.make_tensor_value_info(one.name, one.data_type, one.dims) for one in graph.initializer]
    kept = {one.name: one for one in graph.initializer if math.prod(one.dims) <= _LARGEST_KEPT}
    inputs = [*inputs_of(model), *(one for one in stored if one.name not in kept)]
    outputs = [ValueInfoProto(name=name) for node in nodes for name in node.output if name]
    bare = helper.make_graph(nodes, "types", inputs, outputs, list(kept.values()))
    session = open_session(with_graph(model, bare).SerializeToString(), optimised=False)
    found = {one.name: _type(one.type, one.shape) for one in session.get_outputs()}
    return found | {one.name: one.type for one in (*stored, *inputs)}


def _type(text: str, shape: list[int | str | None]) -> TypeProto:
    """Reads a type as ONNX Runtime prints it. That gives a scalar and a tensor of unknown rank alike."""
    kind, _, inner = text.removesuffix(")").partition("(")
    if kind == "seq":
        return helper.make_sequence_type_proto(_type(inner, []))
    if kind != "tensor":
        return TypeProto()
    sizes = [size if isinstance(size, int) else None for size in shape]
    return helper.make_tensor_type_proto(TensorProto.DataType.Value(inner.upper()), sizes or None)


def with_graph(model: ModelProto, graph: GraphProto) -> ModelProto:
    """Returns a model of this graph, with the other one's operator sets and metadata."""
    kept: dict[str, Any] = {field.name: value for field, value in model.ListFields()}
    kept |= {"graph": graph, "ir_version": max(model.ir_version, 4)}
    return ModelProto(**kept)
