"""One TFLite operator, as the table of operators sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.compiler.graph.builder import Graph, Value
from tuner.compiler.graph.quantised import Multiplication, multiply
from tuner.errors import InputError
from tuner.kernels.steps.view import View

CHANNELS_FIRST, CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class NotConstant(InputError):
    """A size is computed from the model's data."""


@dataclass(frozen=True)
class TfliteNode:
    graph: Graph
    options: Any
    operands: Sequence[Value | None]
    outputs: int
    element: str = "float32"  # the type of its first output
    zero_points: tuple[int, int] | None = None  # of a product's two operands, if it is given them as int8

    @property
    def inputs(self) -> list[Value]:
        return [one for one in self.operands if one is not None]

    @property
    def x(self) -> Value:
        return self.inputs[0]

    @property
    def image(self) -> Value:
        return self.x.transpose(CHANNELS_FIRST)

    def multiply(self, how: Multiplication, x: Value, weights: Value) -> Value:
        if self.zero_points:
            return how.run(x, weights, zero_points=self.zero_points)
        return multiply(self.graph, how, x, weights)

    def numbers(self, number: int) -> list[Any]:
        found = self.inputs[number]
        if isinstance(found, View):
            raise NotConstant(
                f"its input {number + 1} is computed from the model's data, and must be constant"
            )
        return list(found.ravel().tolist())


Operators = dict[str, Callable[[TfliteNode], Value | list[Value]]]
