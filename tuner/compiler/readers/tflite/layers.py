"""The convolutions of a TFLite (LiteRT) model."""

import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import tflite

from tuner.compiler.readers.input_sizes import InputSizes, Lost, OpenShape
from tuner.compiler.readers.layers import OTHER, convolution, fused, per_channel
from tuner.compiler.readers.tflite.flatbuffer import FlatGraph, FlatOperator, parse_graphs
from tuner.compiler.readers.tflite.shapes import propagate
from tuner.entries import IN_CONTROL_FLOW, THREE_D, TRANSPOSED, Entry, note, typed
from tuner.errors import InputError
from tuner.files import located
from tuner.kernels.core.network import Skipped

_FUSED = {tflite.ActivationFunctionType.RELU: "relu", tflite.ActivationFunctionType.RELU6: "relu6"}
_FOLLOWING = {"RELU": "relu", "RELU6": "relu6", "LEAKY_RELU": "leaky_relu", "PRELU": "prelu"}


def read_tflite(data: bytes, sizes: InputSizes) -> list[Entry]:
    with damage_reported():
        return list(_entries(parse_graphs(data), sizes))


@contextmanager
def damage_reported() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (struct.error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"not a TFLite model, or a damaged or truncated one ({error})") from error


def _entries(graphs: list[FlatGraph], sizes: InputSizes) -> Iterator[Entry]:
    """A subgraph that nothing calls is an entry point; the others take their shapes from a caller."""
    called = {index for graph in graphs for operator in graph.operators for index in operator.callees}
    pending: list[tuple[int, dict[int, OpenShape | None]]] = []
    for number, graph in enumerate(graphs):
        if number not in called:
            names = {index: graph.tensors[index].name or f"input{index}" for index in graph.inputs}
            shapes = sizes.settle({name: graph.tensors[index].signature for index, name in names.items()})
            pending.append((number, {index: shapes[name] for index, name in names.items()}))
    for number, inputs in pending:
        sized = _SizedGraph(graphs[number], inputs, sizes)
        yield from sized.entries()
        for operator in sized.graph.operators:
            operands = operator.inputs[operator.kind == "IF" :]  # an IF keeps its condition
            for callee in filter(called.__contains__, operator.callees):
                called.remove(callee)
                pending.append(
                    (callee, dict(zip(graphs[callee].inputs, map(sized.shape, operands), strict=True)))
                )
                if len(operator.callees) > 1 and any(
                    "CONV" in inner.kind for inner in graphs[callee].operators
                ):
                    note(f"{sizes.source}: {IN_CONTROL_FLOW}")


class _SizedGraph:
    def __init__(self, graph: FlatGraph, inputs: Mapping[int, OpenShape | None], sizes: InputSizes) -> None:
        self.graph, self.sizes = graph, sizes
        self.arrays = propagate(graph, inputs)
        self.writers = {index: operator for operator in graph.operators for index in operator.outputs}
        self.readers: dict[int, list[FlatOperator]] = defaultdict(list)
        for operator in graph.operators:
            for index in operator.inputs if operator.kind != "SHAPE" else ():
                self.readers[index].append(operator)

    def shape(self, index: int) -> tuple[int, ...] | None:
        array = self.arrays[index]
        return None if isinstance(array, Lost) else array.shape

    def entries(self) -> Iterator[Entry]:
        for number, operator in enumerate(self.graph.operators):
            kind = operator.kind.upper()
            if "CONV" not in kind.replace("CONVERT", ""):
                continue
            name = self.graph.name_of(operator) or f"operator {number}"
            if kind in ("CONV_2D", "DEPTHWISE_CONV_2D"):
                with located(f"operator {number} ({name})"):
                    yield self._entry(operator, name)
            elif "TRANSPOSE" in kind:
                yield Skipped(name, TRANSPOSED)
            else:
                yield Skipped(name, THREE_D if "3D" in kind else f"the operator {operator.kind}")

    def _entry(self, operator: FlatOperator, name: str) -> Entry:
        data, weights, options = (
            self.arrays[operator.inputs[0]],
            self.arrays[operator.inputs[1]],
            operator.options,
        )
        if isinstance(data, Lost):
            return self.sizes.unsized(name, data)
        if isinstance(weights, Lost):
            return self.sizes.unsized(name, weights)
        batch, height, width, channels = data.shape
        filters, rows, columns, depth = weights.shape
        # Groups are not stored: they follow from the channels that the model was built for.
        built_for = self.graph.tensors[operator.inputs[0]].signature[-1:]
        if operator.kind == "DEPTHWISE_CONV_2D":  # its weights are (1, rows, columns, filters)
            filters, depth = depth, 1
        layer = convolution(
            name,
            (batch, channels, height, width),
            (filters, depth, rows, columns),
            stride=(options.StrideH(), options.StrideW()),
            dilation=(options.DilationHFactor(), options.DilationWFactor()),
            padding="same" if options.Padding() == tflite.Padding.SAME else (0, 0, 0, 0),
            groups=next(filter(None, built_for), channels) // depth,
            layout="nhwc",
            bias=len(operator.inputs) > 2 and operator.inputs[2] >= 0,
        )
        return typed(fused(layer, [self._activation(operator)]), self._dtype(operator))

    def _activation(self, operator: FlatOperator) -> str:
        if code := operator.options.FusedActivationFunction():
            return _FUSED.get(code, OTHER)
        output = operator.outputs[0]
        readers = self.readers[output]
        if len(readers) != 1 or output in self.graph.outputs or readers[0].inputs[0] != output:
            return OTHER
        if readers[0].kind == "PRELU" and not per_channel(self.shape(readers[0].inputs[1]), -1):
            return OTHER
        return _FOLLOWING.get(readers[0].kind, OTHER)

    def _dtype(self, operator: FlatOperator) -> str:
        """A float16 model widens its weights to float32 on a CPU; a GPU runs it in half precision."""
        dtype = self.graph.tensors[operator.inputs[0]].dtype
        writer = self.writers.get(operator.inputs[1])
        if writer and writer.kind == "DEQUANTIZE" and self.graph.tensors[writer.inputs[0]].dtype == "float16":
            dtype = "float16"
        return dtype
