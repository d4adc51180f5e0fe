"""An ONNX file as a whole model. A node whose inputs are all constant is evaluated by ONNX's reference."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import load_external_data_for_model

from tuner.errors import InputError
from tuner.kernels.operators.view import View
from tuner.model.graph.builder import Graph, Tensor
from tuner.model.readers.model_file import ModelFile, Port, node, refuse
from tuner.model.readers.onnx_node import Node
from tuner.model.readers.onnx_operators import OPERATORS, WITH_SETTINGS
from tuner.sources.onnx.model import damage_reported, parse
from tuner.sources.onnx.shapes import describe_operator, evaluate, in_order, standard, subgraphs, tensor_of

_FIRST_OPSET = 9
_OF_SHAPES = ("Shape", "Size")
_QUANTISED = ("Quantize", "Dequantize", "QLinear", "Integer")


def read_onnx(data: bytes, folder: Path) -> ModelFile:
    """Weights that are kept in other files are looked for in `folder`."""
    with damage_reported():
        model = parse(data, with_weights=True)
        opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)
        nodes = _needed(model)
        stored = {tensor.name for tensor in model.graph.initializer}  # old models list them as inputs too
        inputs = {info.name: _port(info, nodes) for info in model.graph.input if info.name not in stored}
        _check_operators(nodes, {name for name, port in inputs.items() if not port.is_setting})
        if opset < _FIRST_OPSET:
            raise InputError(
                f"its operator set is {opset}, and a whole model needs {_FIRST_OPSET} or later; "
                "onnx.version_converter converts it"
            )
        try:
            load_external_data_for_model(model, str(folder))
        except (OSError, onnx.checker.ValidationError) as error:
            raise InputError(f"its weights are in another file, which cannot be read ({error})") from error
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        outputs = {info.name: _port(info, nodes) for info in model.graph.output}
    # Copies of the nodes let go of the file's bytes.
    own = [NodeProto.FromString(one.SerializeToString()) for one in nodes]
    return ModelFile(inputs, outputs, partial(_build, own, opset, constants, list(outputs)))


def _needed(model: ModelProto) -> list[NodeProto]:
    wanted, kept = {info.name for info in model.graph.output}, []
    for one in reversed(in_order(model.graph.node)):
        if wanted.intersection(filter(None, one.output)):
            wanted.update(one.input)
            kept.append(one)
            # An optional output that nothing reads need not be computed.
            one.output[:] = [name if name in wanted else "" for name in one.output]
    return kept[::-1]


def _port(info: onnx.ValueInfoProto, nodes: Sequence[NodeProto]) -> Port:
    tensor = tensor_of(info.type)
    element = "no tensor"
    if tensor.elem_type:
        element = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    shape = tensor.shape and tuple(size or None for size in tensor.shape)
    if writer := next((one for one in nodes if info.name in one.output), None):
        return Port(element, shape, writer.op_type)
    readers = [one for one in nodes if info.name in one.input]
    setting = tensor.elem_type in (TensorProto.INT64, TensorProto.BOOL)
    setting |= any(info.name in one.input[1:] for one in readers if one.op_type in WITH_SETTINGS)
    return Port(element, shape, readers[0].op_type if readers else "", setting)


def _check_operators(nodes: Sequence[NodeProto], computed: set[str]) -> None:
    lacking = []
    for one in nodes:
        if one.op_type in _OF_SHAPES and standard(one):
            continue
        on_device = bool(computed.intersection(one.input))
        if not standard(one) or subgraphs(one) or (on_device and one.op_type not in OPERATORS):
            lacking.append(describe_operator(one))
        if on_device:
            computed.update(filter(None, one.output))
    refuse(lacking, eight_bit=any(mark in name for name in lacking for mark in _QUANTISED))


def _build(
    nodes: Sequence[NodeProto],
    opset: int,
    constants: Mapping[str, Tensor],
    outputs: Sequence[str],
    graph: Graph,
    inputs: Mapping[str, Tensor],
) -> dict[str, Tensor]:
    known = {**constants, **inputs}
    for one in nodes:
        with node(graph, str(one.name or next(filter(None, one.output))), one.op_type):
            if missing := [name for name in one.input if name and name not in known]:
                raise InputError(f"it reads {missing[0]!r}, which nothing defines")
            results = _results(one, opset, graph, {name: known[name] for name in one.input if name})
            if any(one.output[len(results) :]):
                raise InputError("only its first output is supported")
            known.update(zip(one.output, results, strict=False))
    if missing := [name for name in outputs if name not in known]:
        raise InputError(f"nothing defines the output {missing[0]!r}")
    return {name: known[name] for name in outputs}


def _results(one: NodeProto, opset: int, graph: Graph, inputs: Mapping[str, Tensor]) -> Sequence[Tensor]:
    if one.op_type == "Constant" and one.attribute[0].name == "value":  # there can be hundreds
        return [numpy_helper.to_array(one.attribute[0].t)]
    if one.op_type in _OF_SHAPES:
        inputs = {name: np.broadcast_to(0, tensor.shape) for name, tensor in inputs.items()}
    arrays = {name: tensor for name, tensor in inputs.items() if not isinstance(tensor, View)}
    if len(arrays) == len(inputs) and one.op_type != "Identity":
        try:
            values = iter(evaluate(one, opset, arrays))
        except (NotImplementedError, RuntimeError) as error:
            raise InputError(f"its constant value cannot be worked out ({error})") from error
        return [next(values) if name else np.empty(0) for name in one.output]
    results = OPERATORS[one.op_type](Node(one, opset, graph, [inputs.get(name) for name in one.input]))
    return results if isinstance(results, list) else [results]
