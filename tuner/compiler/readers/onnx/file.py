"""An ONNX file as a whole model. A node whose inputs are all constant is worked out while it loads."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, helper, numpy_helper

from tuner.compiler.graph.builder import Graph, Value, as_view
from tuner.compiler.readers.model_file import ModelFile, ParsedFile, Port, node, refuse
from tuner.compiler.readers.onnx.constants import can_fold, fold
from tuner.compiler.readers.onnx.external import in_attributes, load_external
from tuner.compiler.readers.onnx.layers import onnx_layers
from tuner.compiler.readers.onnx.operators import OPERATORS, UNFOLDED, translate
from tuner.compiler.readers.onnx.parsing import (
    OF_SHAPES,
    damage_reported,
    inputs_of,
    label_of,
    needed,
    operator_name,
    opset_of,
    parse,
    subgraphs,
    values_read,
)
from tuner.compiler.readers.onnx.settings import data_if_float, elements_in, settings_among
from tuner.compiler.readers.onnx.shapes import tensor_of
from tuner.errors import InputError, Unsupported
from tuner.kernels.steps.view import View

_FIRST_OPSET = 9
_LAST_OPSET = 29  # a later one may change what an operator means, so read its changes before raising this


def read_onnx(data: bytes, path: Path) -> ParsedFile:
    """Weights that are kept in other files are looked for beside `path`."""
    with damage_reported():
        model = parse(data)
    return ParsedFile(partial(onnx_layers, model), partial(whole_model, model, path))


def whole_model(model: ModelProto, path: Path) -> ModelFile:
    with damage_reported():
        opset, nodes = opset_of(model), _own_nodes(model)
        if model.graph.sparse_initializer:
            raise Unsupported("its weights are sparse")
        inputs = {info.name: port_of(info, nodes) for info in inputs_of(model)}
        given = {name: port.element for name, port in inputs.items()}
        only_data = all("float" in one for one in given.values()) and not settings_among(given, nodes, {})
        elements = {} if only_data else elements_in(model, opset)
        settings = settings_among(given, nodes, elements)
        inputs |= {name: replace(inputs[name], is_setting=True) for name in settings}
        variable = data_if_float(nodes, settings)
        floats = {name for name in variable if "float" in elements.get(name, "")}
        _check_operators(nodes, (inputs.keys() - settings) | floats)
        check_opset(opset)
        load_external([*model.graph.initializer, *in_attributes(nodes)], path)
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        outputs = {info.name: port_of(info, nodes) for info in model.graph.output}
    return ModelFile(inputs, outputs, partial(_build, nodes, opset, constants, variable, list(outputs)))


def check_opset(opset: int) -> None:
    if opset < _FIRST_OPSET:
        raise Unsupported(
            f"its operator set is {opset}, and a whole model needs {_FIRST_OPSET} or later; "
            "onnx.version_converter converts it"
        )
    if opset > _LAST_OPSET:
        raise Unsupported(f"its operator set is {opset}, and the newest that tuner knows is {_LAST_OPSET}")
    if opset > (installed := onnx.defs.onnx_opset_version()):
        raise Unsupported(
            f"its operator set is {opset}, and the newest that the installed onnx knows is {installed}: "
            "pip install --upgrade onnx"
        )


def _own_nodes(model: ModelProto) -> list[NodeProto]:
    """Copies let go of the file's bytes. An output that nothing reads need not be computed."""
    nodes = [NodeProto.FromString(one.SerializeToString()) for one in needed(model)]
    wanted = {*(info.name for info in model.graph.output), *(name for one in nodes for name in one.input)}
    for one in nodes:
        one.name, one.output[:] = label_of(one), [name if name in wanted else "" for name in one.output]
    return nodes


def port_of(info: onnx.ValueInfoProto, nodes: Sequence[NodeProto]) -> Port:
    tensor = tensor_of(info.type)
    element = "no tensor"
    if tensor.elem_type:
        element = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    if writer := next((one for one in nodes if info.name in one.output), None):
        return Port(element, tensor.declared, writer.op_type)
    readers = [one for one in nodes if info.name in one.input]
    return Port(element, tensor.declared, readers[0].op_type if readers else "")


def _check_operators(nodes: Sequence[NodeProto], computed: set[str]) -> None:
    lacking = []
    for one in nodes:
        on_device = bool(computed.intersection(values_read(one))) or operator_name(one) in UNFOLDED
        known = operator_name(one) in OPERATORS if on_device else can_fold(one)
        if not known or subgraphs(one):
            lacking.append(operator_name(one))
        if on_device:
            computed.update(filter(None, one.output))
    refuse(lacking)


def _build(
    nodes: Sequence[NodeProto],
    opset: int,
    constants: Mapping[str, Value],
    variable: Collection[str],
    outputs: Sequence[str],
    graph: Graph,
    inputs: Mapping[str, Value],
) -> dict[str, Value]:
    """The floats among the `variable` tensors are data, although their values are known."""
    known = {**constants, **inputs}
    for one in nodes:
        with node(graph, label_of(one), one.op_type):
            if missing := [name for name in one.input if name and name not in known]:
                raise InputError(f"it reads {missing[0]!r}, which nothing defines")
            results = _results(one, opset, graph, {name: known[name] for name in one.input if name})
            for name, y in results.items():
                known[name] = as_view(y) if name in variable and _holds_floats(y) else y
    if missing := [name for name in outputs if name not in known]:
        raise InputError(f"nothing defines the output {missing[0]!r}")
    return {name: known[name] for name in outputs}


def _holds_floats(x: Value) -> bool:
    return not isinstance(x, View) and "float" in x.dtype.name and x.size > 0


def _results(one: NodeProto, opset: int, graph: Graph, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
    if one.op_type in OF_SHAPES:
        inputs = {name: np.broadcast_to(0, tensor.shape) for name, tensor in inputs.items()}
    if one.op_type == "CastLike" and not isinstance(inputs[one.input[0]], View):
        inputs = {**inputs, one.input[1]: _of_its_type(inputs[one.input[1]], graph)}
    arrays = {name: tensor for name, tensor in inputs.items() if not isinstance(tensor, View)}
    if len(arrays) < len(inputs) or operator_name(one) in UNFOLDED:
        return translate(one, opset, graph, inputs)
    return fold(one, opset, arrays)


def _of_its_type(x: Value, graph: Graph) -> Value:
    """A constant is not rounded to the type that the user has asked to compute in."""
    if not isinstance(x, View):
        return x
    return np.zeros((), "float32" if x.type == "float" and graph.asked else x.storage.element)
