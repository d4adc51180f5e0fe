"""What every format's reader gives."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from tuner.compiler.graph.builder import Graph, Value
from tuner.compiler.readers.input_sizes import InputSizes, OpenShape, format_shape
from tuner.entries import Entry
from tuner.errors import InputError, PastLimit, Unsupported
from tuner.files import at
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import ITEM_BYTES

NO_NUMBERS = ("no tensor", "object")  # the elements of a sequence, a map or a tensor of strings
STILL_TUNED = "`tuner sweep --as-written` still tunes its layers"


@dataclass(frozen=True)
class Port:
    """Describes an input or an output, as the file declares it."""

    element: str
    shape: OpenShape | None
    operator: str = ""  # the first that reads it, or the one that writes it
    # The values of such an input decide sizes, as a Reshape's second input does. Each gets a plan of its own.
    is_setting: bool = False

    def label(self, role: str) -> str:
        return f"{self.operator}'s {role}" if self.operator else f"the {role}"


@dataclass(frozen=True)
class Ports:
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]

    @property
    def dtype(self) -> str:
        """Returns the least precise type that it may be computed in, unless the user names one."""
        return "f16" if any(port.element == "float16" for port in self.inputs.values()) else "f32"


@dataclass(frozen=True)
class ModelFile(Ports):
    """`build` adds the operators to a graph. It gets the inputs by name, and returns the outputs."""

    build: Callable[[Graph, Mapping[str, Value]], Mapping[str, Value]]

    def __post_init__(self) -> None:
        odd = [
            f"{port.label(role)} {name} is {port.element}"
            for role, ports in (("input", self.inputs), ("output", self.outputs))
            for name, port in ports.items()
            if port.element in NO_NUMBERS or (port.element not in ITEM_BYTES and not port.is_setting)
        ]
        if odd:
            raise Unsupported(
                f"{', '.join(odd)}; a tensor may hold float32, float16, bool or integers of 8 to 64 bits"
            )

    def graph(
        self, dtype: str | None, shapes: Mapping[str, tuple[int, ...]], settings: Mapping[str, Array]
    ) -> Graph:
        """Without a `dtype`, a file with a float16 input has each operation in the type that it states."""
        graph = Graph(dtype or (None if self.dtype == "f16" else "f32"))
        for name, shape in shapes.items():
            with node(graph, name, self.inputs[name].label("input"), is_port=True):
                graph.input(name, shape, self.inputs[name].element)
        try:
            outputs = self.build(graph, {**graph.inputs, **settings})
        except InputError as error:
            if chosen := {name: shape for name, shape in shapes.items() if shape != self.inputs[name].shape}:
                sizes = ", ".join(f"{name}={format_shape(shape)}" for name, shape in chosen.items())
                error.args = (f"{error}. That is with {sizes}, a size that the model may not take",)
            raise
        for name, tensor in outputs.items():
            with node(graph, name, self.outputs[name].label("output"), is_port=True):
                graph.output(name, tensor, self.outputs[name].element)
        return graph


class ParsedFile(NamedTuple):
    """A file is parsed once. Listing its layers needs no weights, and takes any operator."""

    layers: Callable[[InputSizes], list[Entry]]
    whole: Callable[[], ModelFile]  # raises InputError unless every operator can be run


def refuse(operators: Iterable[str]) -> None:
    """Raises InputError if there are any such operators."""
    if names := ", ".join(sorted(set(operators))):
        raise Unsupported(f"these operators are not supported: {names}; {STILL_TUNED}")


@contextmanager
def node(graph: Graph, name: str, kind: str, *, is_port: bool = False) -> Iterator[None]:
    """Names the steps that are made inside, and any fault in the node's operands or attributes."""
    graph.node = name
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = error if isinstance(error, InputError) else f"it cannot be run as it stands ({error})"
        fault = InputError(cause) if isinstance(error, PastLimit) else Unsupported(cause)
        if isinstance(fault, Unsupported) and not is_port:
            fault.node, fault.cause = name, f"{kind}: {cause}"
        raise at(f"{kind} {name}", fault) from error
