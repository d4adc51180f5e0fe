"""Parsing an ONNX file, and finding the way through its nodes."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, helper

from tuner import files
from tuner.errors import InputError
from tuner.files import check_count

OF_SHAPES = ("Shape", "Size")
damage_reported = partial(files.damage_reported, "an ONNX", DecodeError, onnx.checker.ValidationError)


def parse(data: bytes) -> ModelProto:
    model: ModelProto = ModelProto.FromString(data)
    if not model.HasField("graph") or not model.opset_import:
        raise ValueError("it has no graph or no operator set")
    check_count(len(model.graph.node), "nodes")
    check_count(_inlined_size(model), "nodes")
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def opset_of(model: ModelProto) -> int:
    return next((int(entry.version) for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 1)


def inputs_of(model: ModelProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in model.graph.initializer}  # old models list them as inputs too
    return [info for info in model.graph.input if info.name not in weights]


def attributes_of(node: NodeProto) -> dict[str, Any]:
    values = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def _inlined_size(model: ModelProto) -> int:
    """Says how many nodes there are once every call of a function is replaced by its body."""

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


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [graph for item in node.attribute for graph in ([item.g] if item.HasField("g") else item.graphs)]


def standard(node: NodeProto) -> bool:
    return node.domain in ("", "ai.onnx")


def operator_name(node: NodeProto) -> str:
    return str(node.op_type) if standard(node) else f"{node.domain}.{node.op_type}"


def values_read(node: NodeProto) -> list[str]:
    """Names its inputs, apart from those of which it takes only the shape or the type."""
    count = {**dict.fromkeys(OF_SHAPES, 0), "CastLike": 1}.get(operator_name(node))
    return list(filter(None, node.input[:count]))


def describe_operator(node: NodeProto) -> str:
    name = operator_name(node)
    if node.domain.startswith(("com.microsoft", "com.ms.")):
        return f"{name} (give the original model, not one that ONNX Runtime optimised)"
    return name


def reads(node: NodeProto) -> Iterator[str]:
    """A subgraph reads tensors of the graph around it without listing them."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        own = {item.name for item in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        yield from (name for inner in graph.node for name in reads(inner) if name not in own)


def in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """ONNX asks for every node to follow those it reads, but ONNX Runtime neither needs nor keeps to that."""
    writers = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {
        index: [writers[name] for name in reads(node) if name in writers] for index, node in enumerate(nodes)
    }
    try:
        return [nodes[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        node = nodes[error.args[1][0]]
        raise InputError(f"node {node.name or node.op_type} depends on its own output") from error


def needed(model: ModelProto) -> list[NodeProto]:
    """Lists the nodes that an output depends on, in an order that they can run in."""
    wanted, kept = {info.name for info in model.graph.output}, []
    for node in reversed(in_order(model.graph.node)):
        if wanted.intersection(filter(None, node.output)):
            wanted.update(reads(node))
            kept.append(node)
    return kept[::-1]


def key_of(node: NodeProto) -> str:
    """Returns its first output, which no other node has."""
    return str(next(filter(None, node.output), ""))


def label_of(node: NodeProto) -> str:
    return str(node.name or key_of(node))
