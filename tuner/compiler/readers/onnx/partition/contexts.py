"""Models in which EPContext nodes stand for what our provider runs."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, helper

from tuner.compiler.readers.model_file import Port, Ports
from tuner.compiler.readers.onnx.parsing import inputs_of, key_of, needed, reads
from tuner.compiler.readers.onnx.partition.facts import with_graph
from tuner.compiler.readers.onnx.partition.parts import Part
from tuner.errors import InputError
from tuner.files import MAX_MODEL_BYTES
from tuner.runtime.sources import PROVIDER_NAME

dtype_of, number_of = helper.tensor_dtype_to_np_dtype, helper.np_dtype_to_tensor_dtype
_DOMAIN = "com.microsoft"
_ROOM_BYTES = 1 << 20  # for all of a model but its nodes and its weights


def from_ports(ports: Ports) -> ModelProto:
    """Returns a model with these inputs and outputs, and no nodes yet."""

    def infos(named: Mapping[str, Port]) -> list[ValueInfoProto]:
        return [
            helper.make_tensor_value_info(name, number_of(np.dtype(one.element)), one.shape)
            for name, one in named.items()
        ]

    graph = helper.make_graph([], "tuner", infos(ports.inputs), infos(ports.outputs))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def as_one_node(model: ModelProto, content: bytes) -> ModelProto:
    """An output that is also an input stays as it is."""
    inputs, outputs = inputs_of(model), model.graph.output
    names = [one.name for one in inputs]
    written = [one.name + " again" * (one.name in names) for one in outputs]
    types = [helper.make_value_info(name, one.type) for name, one in zip(written, outputs, strict=True)]
    return _with_nodes(model, [_context(names, written, content)], types)


def with_contexts(model: ModelProto, contents: Mapping[Part, bytes]) -> ModelProto:
    """Each of these parts of the model becomes a node."""
    gone = {key_of(node) for part in contents for node in part.nodes if key_of(node) not in part.facts.steady}
    nodes = [node for node in model.graph.node if key_of(node) not in gone]
    nodes += [_context(part.inputs, part.outputs, content) for part, content in contents.items()]
    return _with_nodes(model, nodes, [part.port(name) for part in contents for name in part.outputs])


def pin_sizes(model: ModelProto, sizes: Mapping[str, Sequence[int]]) -> None:
    for one in model.graph.input:
        one.type.CopyFrom(helper.make_tensor_type_proto(one.type.tensor_type.elem_type, sizes[one.name]))


def _context(inputs: Sequence[str], outputs: Sequence[str], content: bytes) -> NodeProto:
    name = f"tuner {outputs[0]}"
    return helper.make_node(
        "EPContext",
        inputs,
        outputs,
        name,
        domain=_DOMAIN,
        source=PROVIDER_NAME,
        embed_mode=1,
        ep_cache_context=content,
    )


def _with_nodes(model: ModelProto, nodes: Sequence[NodeProto], types: Iterable[ValueInfoProto]) -> ModelProto:
    old = model.graph
    graph = helper.make_graph(nodes, old.name, inputs_of(model), old.output, doc_string=old.doc_string)
    kept = needed(with_graph(model, graph))
    read = {name for node in kept for name in reads(node)}
    weights = [one for one in old.initializer if one.name in read]
    if sum(one.ByteSize() for one in (*kept, *weights)) > MAX_MODEL_BYTES - _ROOM_BYTES:
        raise InputError("the model would be past ONNX's limit of 2 GB; export it in f16, or as a bundle")
    del graph.node[:]
    graph.node.extend(kept)
    graph.initializer.extend(weights)
    outputs = {one.name for one in old.output}
    graph.value_info.extend(one for one in types if one.name not in outputs)
    made = with_graph(model, graph)
    if all(one.domain != _DOMAIN for one in made.opset_import):
        made.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    return made
