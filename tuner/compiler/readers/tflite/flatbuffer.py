"""A TFLite flatbuffer as plain operators and tensors."""

import math
import struct
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

from tuner import files
from tuner.compiler.readers.input_sizes import MAX_VALUE_ELEMENTS, OpenShape
from tuner.files import check_count

damage_reported = partial(files.damage_reported, "a TFLite", struct.error)
_MAX_RANK = 16
_VALUE_TYPES = {"int32": "<i4", "int64": "<i8", "float32": "<f4"}


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS, _OPTIONS, _TYPES = map(_names, (tflite.BuiltinOperator, tflite.BuiltinOptions, tflite.TensorType))


@dataclass(frozen=True)
class FlatTensor:
    name: str
    dtype: str
    shape: tuple[int, ...]  # as stored, with 1 for an open size
    signature: OpenShape
    contents: memoryview  # empty unless it is constant
    sparsity: Any  # the schema's table, or None
    value: NDArray[Any] | None  # of a constant that is small enough to hold sizes
    quantisation: Any  # the schema's table, or None unless it holds integers that have a scale

    @property
    def constant(self) -> bool:
        return bool(self.contents)


@dataclass(frozen=True)
class FlatOperator:
    kind: str  # a builtin's name in the schema, or a custom operator's own
    inputs: tuple[int, ...]  # -1 for an optional one left out
    outputs: tuple[int, ...]
    options: Any  # the schema's table for this operator
    callees: tuple[int, ...]  # subgraphs that it runs


@dataclass(frozen=True)
class FlatGraph:
    tensors: tuple[FlatTensor, ...]
    operators: tuple[FlatOperator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def name_of(self, operator: FlatOperator) -> str:
        """It takes its output's name. The converter joins the names of all that it fused with semicolons."""
        return self.tensors[operator.outputs[0]].name.partition(";")[0]


def parse_graphs(data: bytes) -> list[FlatGraph]:
    """A flatbuffer is read in place, so damage shows as the error of whichever access meets it."""
    if not tflite.Model.ModelBufferHasIdentifier(data, 0):
        raise ValueError("it lacks the TFL3 mark")
    model = tflite.Model.GetRootAs(data, 0)
    kinds = [_kind(code) for code in _tables(model, "OperatorCodes")]
    buffers = [_contents(buffer, data) for buffer in _tables(model, "Buffers")]
    graphs = _tables(model, "Subgraphs")
    check_count(sum(graph.OperatorsLength() for graph in graphs), "operators")
    check_count(sum(graph.TensorsLength() for graph in graphs), "tensors")
    return [
        FlatGraph(
            tuple(_tensor(tensor, buffers) for tensor in _tables(graph, "Tensors")),
            tuple(_operator(operator, kinds) for operator in _tables(graph, "Operators")),
            _numbers(graph, "Inputs"),
            _numbers(graph, "Outputs"),
        )
        for graph in graphs
    ]


def _tables(table: Any, field: str) -> list[Any]:
    length = getattr(table, f"{field}Length")()
    if length:
        getattr(table, field)(length - 1)  # a length that is damage, not size, fails here
    check_count(length, field.lower())
    return [getattr(table, field)(index) for index in range(length)]


def _numbers(table: Any, field: str, limit: int = 2**16) -> tuple[int, ...]:
    length = getattr(table, f"{field}Length")()
    if length > limit:
        raise ValueError(f"{length:,} entries in {field}")
    return tuple(getattr(table, f"{field}AsNumpy")().tolist()) if length else ()


def _kind(code: Any) -> str:
    """The number outgrew its first field, so the schema has two, of which the larger holds."""
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    if number == tflite.BuiltinOperator.CUSTOM:
        return str((code.CustomCode() or b"a custom operator").decode(errors="replace"))
    return _OPERATORS.get(number, f"operator {number}")


def _contents(buffer: Any, data: bytes) -> memoryview:
    """Weights lie in the flatbuffer, or after it at a stated offset."""
    if buffer.Offset() <= 1:
        return memoryview(buffer.DataAsNumpy() if buffer.DataLength() else b"")
    if buffer.Offset() + buffer.Size() > len(data):
        raise ValueError("its weights end past the end of the file")
    return memoryview(data)[buffer.Offset() : buffer.Offset() + buffer.Size()]


def _tensor(tensor: Any, buffers: list[memoryview]) -> FlatTensor:
    shape = _numbers(tensor, "Shape", _MAX_RANK)
    signature = tuple(
        size if size >= 0 else None for size in _numbers(tensor, "ShapeSignature", _MAX_RANK) or shape
    )
    dtype = _TYPES.get(tensor.Type(), f"number {tensor.Type()}").lower()
    contents = buffers[tensor.Buffer()] if buffers else memoryview(b"")
    value = None
    if (
        contents
        and dtype in _VALUE_TYPES
        and math.prod(shape) <= MAX_VALUE_ELEMENTS
        and not tensor.Sparsity()
    ):
        value = np.frombuffer(contents, _VALUE_TYPES[dtype], math.prod(shape)).reshape(shape)
    name = (tensor.Name() or b"").decode(errors="replace")
    table = tensor.Quantization()
    scaled = table and "int" in dtype and (table.ScaleLength() or table.DetailsType())
    return FlatTensor(
        name, dtype, shape, signature, contents, tensor.Sparsity(), value, table if scaled else None
    )


class _NoOptions:
    """LiteRT takes every option as zero where an operator has no table of them."""

    def __getattr__(self, name: str) -> type[int]:
        return int


def _operator(operator: Any, kinds: list[str]) -> FlatOperator:
    options: Any = _NoOptions()
    kind, callees = kinds[operator.OpcodeIndex()], []
    if (table := operator.BuiltinOptions()) and _OPTIONS.get(operator.BuiltinOptionsType(), "NONE") != "NONE":
        options = getattr(tflite, _OPTIONS[operator.BuiltinOptionsType()])()
        options.Init(table.Bytes, table.Pos)
        if kind == "WHILE":
            callees = [options.CondSubgraphIndex(), options.BodySubgraphIndex()]
        elif kind == "IF":
            callees = [options.ThenSubgraphIndex(), options.ElseSubgraphIndex()]
    elif kind == "STABLEHLO_COMPOSITE" and (table := operator.BuiltinOptions2()):
        options = tflite.StableHLOCompositeOptions()
        options.Init(table.Bytes, table.Pos)
        callees = [options.DecompositionSubgraphIndex()]
    return FlatOperator(
        kind, _numbers(operator, "Inputs"), _numbers(operator, "Outputs"), options, tuple(callees)
    )
