"""Deciding which nodes the device runs, and gathering the nodes into as few parts as their order allows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from tuner.compiler.readers.model_file import Port, Ports
from tuner.compiler.readers.onnx.external import load_external, stored_tensors
from tuner.compiler.readers.onnx.file import check_opset, port_of
from tuner.compiler.readers.onnx.operators import OPERATORS, settings_of
from tuner.compiler.readers.onnx.parsing import (
    damage_reported,
    inputs_of,
    key_of,
    label_of,
    operator_name,
    opset_of,
    parse,
    reads,
    subgraphs,
)
from tuner.compiler.readers.onnx.partition.facts import Facts, types_in
from tuner.compiler.readers.onnx.partition.lengths import Lengths
from tuner.compiler.readers.onnx.partition.parts import Part
from tuner.compiler.readers.onnx.shapes import tensor_of
from tuner.errors import InputError
from tuner.files import read_source
from tuner.kernels.core.plan import ITEM_BYTES

_VARYING = "sizes vary from run to run"
_SMALL = "some work is too small to be worth its copies"
_OF_SIZES = ("Shape", "Size", "Range", "ConstantOfShape")  # which we work out where the sizes are steady
_PRODUCTS = ("Conv", "MatMul", "Gemm", "Einsum", "Attention")  # or parts of their names
_IN_NUMPY = {*ITEM_BYTES, "float64", "object"}  # the types of tensors that can go from one part to the next


class SplitFile:
    def __init__(self, path: Path) -> None:
        with damage_reported():
            self.path, self.model = path, parse(read_source(path)[0])
            graph = self.model.graph
            if any(node.op_type == "EPContext" for node in graph.node):
                raise InputError("it was exported for a provider; give the model that it was made from")
            inputs: dict[str, Port] = {one.name: port_of(one, graph.node) for one in inputs_of(self.model)}
            self.ports = Ports(inputs, {one.name: port_of(one, graph.node) for one in graph.output})
            load_external(stored_tensors(graph), path)

    def parts(self, refused: Mapping[str, str]) -> list[Part]:
        """Lists them in the order that they run in. `refused` has a reason for some labels of nodes."""
        try:
            check_opset(opset_of(self.model))
            facts = Facts(self.model, self._types, refused)
        except InputError as error:
            return [self._whole([str(error)])]
        parts = list(_Splitter(facts, refused).parts(list(self.ports.outputs)))
        passed = {name for part in parts for name in part.inputs} - self.ports.inputs.keys()
        if odd := sorted(name for name in passed if not _can_pass(facts, name)):
            return [self._whole([f"{odd[0]} has a type that cannot pass from part to part"])]
        if all(part.reasons for part in parts):
            return [self._whole([reason for part in parts for reason in part.reasons])]
        return parts

    @cached_property
    def _types(self) -> dict[str, TypeProto]:
        _fill_without_shapes(self.model.graph, types := types_in(self.model))
        return types

    def _whole(self, reasons: Sequence[str]) -> Part:
        facts, ports = Facts(ModelProto(), {}, ()), self.ports
        nodes, reasons = list(self.model.graph.node), list(dict.fromkeys(reasons))
        return Part(facts, nodes, list(ports.inputs), list(ports.outputs), reasons, path=self.path)


def _fill_without_shapes(graph: GraphProto, types: Mapping[str, TypeProto]) -> None:
    """PyTorch's `zeros_like` asks for a shape, which would end a padded part. It becomes a Where."""
    shapes = {
        one.output[0]: one.input[0] for one in graph.node if one.op_type == "Shape" and not one.attribute
    }
    for node in (one for one in graph.node if one.op_type == "ConstantOfShape" and one.input[0] in shapes):
        like, name = shapes[node.input[0]], key_of(node)
        floats = all(
            one in types and types[one].tensor_type.elem_type == TensorProto.FLOAT for one in (like, name)
        )
        if floats and None in (tensor_of(types[like]).declared or [None]):
            value = (
                numpy_helper.to_array(node.attribute[0].t).reshape(()) if node.attribute else np.float32(0)
            )
            added = {f"{name} never": np.array(False), f"{name} value": np.asarray(value)}
            graph.initializer.extend(numpy_helper.from_array(x, own) for own, x in added.items())
            never, filling = added
            node.CopyFrom(helper.make_node("Where", [never, like, filling], [name], node.name))


def _can_pass(facts: Facts, name: str) -> bool:
    return facts.element(name) in _IN_NUMPY or facts.types[name].HasField("sequence_type")


class _Splitter:
    """Nodes go by their keys. Those with a reason run on the CPU."""

    def __init__(self, facts: Facts, refused: Mapping[str, str]) -> None:
        self._facts, self._lengths = facts, Lengths(facts)
        self._nodes = {key_of(node): node for node in facts.nodes}
        self._places = {key_of(node): at for at, node in enumerate(facts.all_nodes)}
        self._writers = {name: key for key, node in self._nodes.items() for name in node.output if name}
        self._sources: dict[str, set[str]] = {}  # the data whose sizes a steady tensor follows from
        for name, node in facts.steady.items():
            self._sources[name] = self._data(list(reads(node)))
        self._reads = {key: self._data(list(reads(node))) for key, node in self._nodes.items()}
        found = {key: refused.get(label_of(node)) or self._reason(node) for key, node in self._nodes.items()}
        self._reasons = {key: reason for key, reason in found.items() if reason}

    def parts(self, outputs: Sequence[str]) -> Iterator[Part]:
        groups = self._groups()
        rest = [name for name in outputs if self._facts.is_steady(name)]
        owners = {key: number for number, group in enumerate(groups) for key in group}
        wanted = self._data(outputs) | {
            name
            for key, read in self._reads.items()
            for name in read
            if name in self._writers and owners[self._writers[name]] != owners[key]
        }
        for group in groups:
            written = [name for key in group for name in self._nodes[key].output if name in wanted]
            reasons = list(dict.fromkeys(self._reasons[key] for key in group if key in self._reasons))
            yield self._part(group, written, sorted(reasons, key=(_VARYING, _SMALL).__contains__))
        if rest:
            yield self._part([], rest, ["it depends on no data"])

    def _part(self, keys: Sequence[str], outputs: Sequence[str], reasons: Sequence[str]) -> Part:
        facts, kept = self._facts, {key: self._nodes[key] for key in keys}
        read = [*outputs, *(name for node in kept.values() for name in reads(node))]
        for name in read:  # which grows meanwhile
            if (node := facts.steady.get(name)) and key_of(node) not in kept:
                kept[key_of(node)] = node
                read += reads(node)
        nodes = [kept[key] for key in sorted(kept, key=self._places.__getitem__)]
        own = {name for node in nodes for name in node.output}
        inputs = sorted(set(read) - own - facts.weights.keys())
        padded = not reasons and self._is_padded(keys)
        return Part(facts, nodes, inputs, outputs, reasons, self._lengths if padded else None)

    def _data(self, names: Sequence[str]) -> set[str]:
        return {
            one for name in names for one in self._sources.get(name, [name]) if one not in self._facts.weights
        }

    def _reason(self, node: NodeProto) -> str:
        facts, kind = self._facts, operator_name(node)
        if kind not in OPERATORS or subgraphs(node):
            return _VARYING if kind in _OF_SIZES else f"we have no kernel for {kind}"
        tensors = [name for name in (*node.input, *node.output) if name and not facts.is_steady(name)]
        if odd := [facts.element(name) for name in tensors if facts.element(name) not in ITEM_BYTES]:
            return f"we do not compute with {odd[0]}" if odd[0] != "no tensor" else "it reads a sequence"
        if not all(map(facts.is_steady, settings_of(node))) or not self._lengths.takes(node):
            return _VARYING
        return ""

    def _is_padded(self, keys: Sequence[str]) -> bool:
        return any(self._reads[key] & self._facts.varying for key in keys)

    def _groups(self) -> list[list[str]]:
        """A group for the device is worth its copies only if it has a product."""
        while True:
            stages, groups = self._stages(), list[list[str]]()
            small = []
            for stage in sorted(stages, reverse=True):
                exact: list[str] = []
                for piece in self._connected(stages[stage]) if stage % 2 else ():
                    if not any(word in self._nodes[key].op_type for key in piece for word in _PRODUCTS):
                        small += piece
                    elif self._is_padded(piece):
                        groups.append(piece)
                    else:
                        exact += piece
                groups += filter(None, [exact if stage % 2 else stages[stage]])
            if not small:
                return groups
            self._reasons |= dict.fromkeys(small, _SMALL)

    def _stages(self) -> dict[int, list[str]]:
        """Counts back from the outputs. Odd stages are the device's, and each node runs as late as it can."""
        least, stages = defaultdict[str, int](int), defaultdict[int, list[str]](list)
        for key in reversed(self._nodes):
            stage = least[key] + (least[key] % 2 == (key in self._reasons))
            stages[stage].insert(0, key)
            for writer in (self._writers[name] for name in self._reads[key] if name in self._writers):
                least[writer] = max(least[writer], stage)
        return stages

    def _connected(self, keys: Sequence[str]) -> Iterator[list[str]]:
        pieces = {key: [key] for key in keys}
        for key in keys:
            for other in (pieces.get(self._writers.get(name, "")) for name in self._reads[key]):
                if other and other is not pieces[key]:
                    other += pieces[key]
                    pieces |= dict.fromkeys(pieces[key], other)
        return iter({id(piece): piece for piece in pieces.values()}.values())
