"""The convolutions of a TFLite (LiteRT) model."""

from collections.abc import Iterator, Sequence

import numpy as np
import tflite

from tuner.compiler.graph.builder import Graph, Value
from tuner.compiler.readers.input_sizes import InputSizes, Lost, OpenShape
from tuner.compiler.readers.layers import OPAQUE, ListedNode, fused, listed_layers, per_channel
from tuner.compiler.readers.tflite.flatbuffer import FlatGraph, FlatOperator, damage_reported
from tuner.compiler.readers.tflite.node import TfliteNode
from tuner.compiler.readers.tflite.operators import conv_operands
from tuner.compiler.readers.tflite.shapes import propagate
from tuner.entries import IN_CONTROL_FLOW, THREE_D, TRANSPOSED, Entry, note
from tuner.files import located
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.network import Skipped

_FUSED = {tflite.ActivationFunctionType.RELU: "relu", tflite.ActivationFunctionType.RELU6: "relu6"}
_FOLLOWING = {"RELU": "relu", "RELU6": "relu6", "LEAKY_RELU": "leaky_relu", "PRELU": "prelu"}


@damage_reported()
def tflite_layers(graphs: Sequence[FlatGraph], sizes: InputSizes) -> list[Entry]:
    """A subgraph that nothing calls is an entry point; the others take their shapes from a caller."""
    called = {index for graph in graphs for operator in graph.operators for index in operator.callees}
    pending: list[tuple[int, dict[int, OpenShape | None]]] = []
    for number, graph in enumerate(graphs):
        if number not in called:
            names = {index: graph.tensors[index].name or f"input{index}" for index in graph.inputs}
            shapes = sizes.settle({name: graph.tensors[index].signature for index, name in names.items()})
            pending.append((number, {index: shapes[name] for index, name in names.items()}))
    entries: list[Entry] = []
    for number, inputs in pending:
        graph, tensors = graphs[number], propagate(graphs[number], inputs)
        shapes_of = [None if isinstance(one, Lost) else one.shape for one in tensors]
        entries += listed_layers(list(_listed(graph, tensors, sizes)), graph.outputs)
        for operator in graph.operators:
            operands = [shapes_of[at] for at in operator.inputs[operator.kind == "IF" :]]  # not its condition
            for callee in filter(called.__contains__, operator.callees):
                called.remove(callee)
                pending.append((callee, dict(zip(graphs[callee].inputs, operands, strict=True))))
                if len(operator.callees) > 1 and any("CONV" in one.kind for one in graphs[callee].operators):
                    note(f"{sizes.source}: {IN_CONTROL_FLOW}")
    return entries


def _listed(graph: FlatGraph, tensors: Sequence[Value | Lost], sizes: InputSizes) -> Iterator[ListedNode]:
    # A float16 model widens its weights to float32 on a CPU; a GPU runs it in half precision.
    widening = (one for one in graph.operators if one.kind == "DEQUANTIZE")
    halves = {one.outputs[0] for one in widening if graph.tensors[one.inputs[0]].dtype == "float16"}
    for number, operator in enumerate(graph.operators):
        kind, inputs = operator.kind.upper(), operator.inputs
        node = ListedNode(() if kind == "SHAPE" else inputs, next(iter(operator.outputs), None))
        if "CONV" not in kind.replace("CONVERT", ""):
            slopes = tensors[inputs[1]] if kind == "PRELU" else np.zeros(())
            fits = not isinstance(slopes, Lost) and per_channel(slopes.shape, -1)
            yield (
                node._replace(data=inputs[0], kind=_FOLLOWING[kind]) if kind in _FOLLOWING and fits else node
            )
            continue
        name = graph.name_of(operator) or f"operator {number}"
        if kind not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            other = THREE_D if "3D" in kind else f"the operator {operator.kind}"
            yield node._replace(layer=Skipped(name, TRANSPOSED if "TRANSPOSE" in kind else other))
            continue
        with located(f"operator {number} ({name})"):
            layer = _layer(operator, name, graph, tensors, sizes)
        result = None if operator.options.FusedActivationFunction() else node.result
        dtype = "float16" if inputs[1] in halves else graph.tensors[inputs[0]].dtype
        yield node._replace(result=result, layer=layer, dtype=dtype)


def _layer(
    operator: FlatOperator, name: str, graph: FlatGraph, tensors: Sequence[Value | Lost], sizes: InputSizes
) -> Layer | Skipped:
    operands = []
    for at in operator.inputs[:2]:
        if isinstance(operand := tensors[at], Lost):
            return sizes.unsized(name, operand)
        operands.append(operand)
    node = TfliteNode(Graph(None), operator.options, operands, 1)
    x, weights, window = conv_operands(node, depthwise=operator.kind == "DEPTHWISE_CONV_2D")
    # Groups are not stored: they follow from the channels that the model was built for.
    built_for = next(filter(None, graph.tensors[operator.inputs[0]].signature[-1:]), x.shape[1])
    bias = len(operator.inputs) > 2 and operator.inputs[2] >= 0
    layer = window.layer(name, x.shape, weights.shape, built_for // weights.shape[1], "nhwc", bias=bias)
    return fused(layer, [_FUSED.get(operator.options.FusedActivationFunction(), OPAQUE)])
