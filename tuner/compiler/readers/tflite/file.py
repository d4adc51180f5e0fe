"""A TFLite file as a whole model."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tuner.compiler.graph.builder import Graph, Value
from tuner.compiler.interpreter import interpret
from tuner.compiler.readers.model_file import ModelFile, ParsedFile, Port, node, refuse
from tuner.compiler.readers.tflite.constants import folded
from tuner.compiler.readers.tflite.flatbuffer import FlatGraph, FlatOperator, damage_reported, parse_graphs
from tuner.compiler.readers.tflite.layers import tflite_layers
from tuner.compiler.readers.tflite.node import TfliteNode
from tuner.compiler.readers.tflite.operators import OPERATORS, SETTINGS, activated
from tuner.compiler.readers.tflite.quantised import quantised_results
from tuner.compiler.readers.tflite.weights import stored_values
from tuner.errors import InputError
from tuner.kernels.core.plan import ITEM_BYTES
from tuner.kernels.steps.operations import value_type
from tuner.kernels.steps.view import View

_AS_STORED = ("DEQUANTIZE", "DENSIFY")  # of halves and of sparse weights, whose values stay the same


def read_tflite(data: bytes) -> ParsedFile:
    with damage_reported():
        graphs = parse_graphs(data)
    return ParsedFile(partial(tflite_layers, graphs), partial(_whole, graphs))


def _whole(graphs: Sequence[FlatGraph]) -> ModelFile:
    """The first graph is the model. Others are the bodies of operators that we lack, or other signatures."""
    with damage_reported():
        graph = graphs[0]
        settings = _settings(graph)
        computed, lacking = set(graph.inputs) - settings, []
        for operator in graph.operators:
            if operator.kind != "SHAPE" and computed.intersection(operator.inputs):
                computed.update(operator.outputs)
                lacking += [operator.kind] * (operator.kind not in OPERATORS)
        refuse(lacking)
        inputs, outputs = _named(graph, graph.inputs, "input"), _named(graph, graph.outputs, "output")
        constants = {at: stored_values(tensor) for at, tensor in enumerate(graph.tensors) if tensor.constant}

    def ports(numbers: Mapping[str, int]) -> dict[str, Port]:
        return {
            name: Port(graph.tensors[at].dtype, graph.tensors[at].signature, is_setting=at in settings)
            for name, at in numbers.items()
        }

    return ModelFile(ports(inputs), ports(outputs), partial(_build, graph, constants, inputs, outputs))


def _settings(graph: FlatGraph) -> set[int]:
    """Returns the inputs of whole numbers whose values decide a size, without the help of any floats."""
    data, needed = {at for at in graph.inputs if "int" not in graph.tensors[at].dtype}, set[int]()
    of_values = [one for one in graph.operators if one.kind != "SHAPE"]
    for operator in of_values:
        data.update(operator.outputs if data.intersection(operator.inputs) else ())
    for operator in reversed(of_values):
        deciding = (
            slice(None) if needed.intersection(operator.outputs) else SETTINGS.get(operator.kind, slice(0))
        )
        needed.update(set(operator.inputs[deciding]) - data)
    return needed.intersection(graph.inputs)


def _named(graph: FlatGraph, numbers: Sequence[int], role: str) -> dict[str, int]:
    named = {graph.tensors[at].name or f"{role}{at}": at for at in numbers}
    if len(named) < len(set(numbers)):
        raise InputError(f"two of its {role}s have the same name")
    return named


def _build(
    source: FlatGraph,
    constants: Mapping[int, Value],
    inputs: Mapping[str, int],
    outputs: Mapping[str, int],
    graph: Graph,
    given: Mapping[str, Value],
) -> dict[str, Value]:
    known = {**constants, **{inputs[name]: tensor for name, tensor in given.items()}}
    for number, operator in enumerate(source.operators):
        with node(graph, source.name_of(operator) or f"number {number}", operator.kind):
            operands = [known[at] if at >= 0 else None for at in operator.inputs]
            known.update(zip(operator.outputs, _results(source, operator, graph, operands), strict=True))
    if missing := [name for name, at in outputs.items() if at not in known]:
        raise InputError(f"nothing defines the output {missing[0]!r}")
    return {name: known[at] for name, at in outputs.items()}


def _results(
    source: FlatGraph, operator: FlatOperator, graph: Graph, operands: Sequence[Value | None]
) -> Sequence[Value]:
    present = [one for one in operands if one is not None]
    arrays = [one for one in present if not isinstance(one, View)]
    written = [source.tensors[at] for at in operator.outputs]
    if operator.kind == "SHAPE":
        return [np.array(present[0].shape, written[0].dtype)]
    read = [source.tensors[at] if at >= 0 else None for at in operator.inputs]
    if any(one and one.quantisation for one in (*read, *written)) and operator.kind not in (
        "CAST",
        "DENSIFY",
    ):
        one = TfliteNode(graph, operator.options, operands, len(written), written[0].dtype)
        return quantised_results(operator.kind, one, read, written)
    if operator.kind == "DEQUANTIZE" and (element := source.tensors[operator.inputs[0]].dtype) != "float16":
        raise InputError(f"an input of type {element} is not supported")
    if operator.kind in _AS_STORED and arrays:
        return [arrays[0].astype(written[0].dtype, copy=False)]
    results: Sequence[Value] | None = folded(operator, arrays) if len(arrays) == len(present) else None
    if results is None:
        if operator.kind not in OPERATORS:
            raise InputError("this operator is not supported")
        # Whole numbers that follow from constants may go on to decide a size, so they are worked out now.
        now = len(arrays) == len(present) and all(value_type(one.dtype) != "float" for one in written)
        own = Graph("f32") if now else graph
        one = TfliteNode(own, operator.options, operands, len(written), written[0].dtype)
        found = OPERATORS[operator.kind](one)
        results = found if isinstance(found, list) else [activated(one, found)]
        if now:
            for number, (result, tensor) in enumerate(zip(results, written, strict=True)):
                own.output(str(number), result, tensor.dtype)
            results = interpret(own, own.steps, {})
    return [_as_stated(result, tensor.dtype) for result, tensor in zip(results, written, strict=True)]


def _as_stated(result: Value, element: str) -> Value:
    if not isinstance(result, View):
        return np.asarray(result).astype(element, copy=False)
    if element not in ITEM_BYTES or value_type(element) != result.type:
        raise InputError(f"a result of type {element} is not supported")
    return result
