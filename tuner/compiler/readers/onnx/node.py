"""One ONNX node, as the operators see it."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from onnx import NodeProto

from tuner.compiler.graph.builder import Graph, Value
from tuner.compiler.graph.formulas import axis_of
from tuner.compiler.readers.onnx.parsing import attributes_of
from tuner.errors import InputError
from tuner.kernels.core.operands import Array
from tuner.kernels.steps.view import View


class OnnxNode:
    def __init__(self, proto: NodeProto, opset: int, graph: Graph, inputs: Sequence[Value | None]) -> None:
        self.opset, self.graph, self._inputs = opset, graph, inputs
        self.outputs = len(proto.output)
        self._attributes = attributes_of(proto)

    @property
    def x(self) -> Value:
        return self.input(0)

    @property
    def inputs(self) -> list[Value]:
        return [self.input(number) for number in range(len(self._inputs))]

    def with_inputs(self, inputs: Sequence[Value | None]) -> "OnnxNode":
        other = copy.copy(self)
        other._inputs = inputs
        return other

    def input(self, number: int) -> Value:
        if (found := self.optional(number)) is None:
            raise InputError(f"it lacks input {number + 1}")
        return found

    def optional(self, number: int) -> Value | None:
        return self._inputs[number] if number < len(self._inputs) else None

    def attribute(self, name: str, default: Any = None) -> Any:
        return self._attributes.get(name, default)

    def choice(self, name: str, *options: str) -> str:
        """Returns an attribute that must be one of the options, of which the first is the default."""
        value: str = self.attribute(name) or options[0]
        if value not in options:
            raise InputError(f"the {name} {value} is not supported")
        return value

    def axis(self, default: int | None = None) -> int:
        """Returns the attribute `axis`, counted from the front of the first input."""
        return axis_of(self.x, self.attribute("axis", default))

    def constant(self, number: int, name: str) -> Array | None:
        found = self.optional(number)
        if isinstance(found, View):
            raise InputError(f"its input `{name}` is computed from the model's data, and must be constant")
        return found

    def numbers(self, number: int, name: str, default: Any = None) -> Any:
        """Returns a list that early operator sets have as an attribute, and later ones as an input."""
        found = self.constant(number, name)
        return self.attribute(name, default) if found is None else found.ravel().tolist()

    def number(self, number: int, name: str) -> Any:
        found = self.numbers(number, name, [])
        if isinstance(found, list) and len(found) != 1:
            raise InputError(f"its `{name}` must be one number")
        return found[0] if isinstance(found, list) else found


# Each returns its output, or all of them, with None for one that we lack.
Operators = dict[str, Callable[[OnnxNode], Value | Sequence[Value | None]]]
