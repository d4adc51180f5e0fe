"""A step is a source of values, such as a convolution, and a formula that finishes them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

from tuner.errors import NotApplicable
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Params, Space
from tuner.kernels.core.target import Target
from tuner.kernels.steps.code import Code
from tuner.kernels.steps.constants import constant_buffers
from tuner.kernels.steps.estimates import Estimate, Read, evaluated
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.operations import BYTE_TYPES
from tuner.kernels.steps.spec import SpecReader, SpecWriter
from tuner.kernels.steps.view import Shape, Storage, View


class Configuration(Protocol):
    """A table chooses one of these for a step."""

    @property
    def method(self) -> str: ...
    @property
    def params(self) -> Params: ...
    @property
    def time_us(self) -> float | None: ...


class Lowering(NamedTuple):
    """This is what a step must know of its model and its device, to become launches."""

    target: Target
    elements: Mapping[Storage, str]  # the type that each tensor is stored in


class Launches(NamedTuple):
    """A step's plan has buffers of its own: `tensors` are some of the model's, and `values` fill others."""

    plan: Plan
    tensors: Mapping[str, Storage]
    values: Mapping[str, Array]

    @classmethod
    def of(cls, plan: Plan, step: "Step", code: Code, **values: Array) -> "Launches":
        tensors = {"output": step.out.storage, **code.tensors}
        return cls(plan, tensors, {**constant_buffers(step.formulas), **values})


class Terms(NamedTuple):
    """A reduction combines the values of `formula` over its last `axes`."""

    operation: str  # one of REDUCTIONS
    formula: Formula
    axes: int

    def of(self, formula: Formula) -> "Terms":
        """Returns as many terms of this formula, whose axes may be cut otherwise."""
        return Terms(self.operation, formula, last_axes(formula.shape, self.taps))

    @property
    def taps(self) -> int:
        return math.prod(self.formula.shape[len(self.formula.shape) - self.axes :])

    @property
    def near(self) -> bool:
        """Says whether, in the largest tensor that it reads, the next term is nearer than the next result."""
        order = self.formula.order
        return bool(order) and order[-1] >= len(order) - self.axes


def last_axes(shape: Shape, size: int) -> int:
    """Counts the last axes, which have so many positions together."""
    return next(count for count in range(len(shape) + 1) if math.prod(shape[len(shape) - count :]) == size)


class Source(ABC):
    """Each kind of step has one of these. Only a pass that looks for a pattern asks which kind it is."""

    kind: ClassVar[str]  # names it in a database, and names its method unless it is a convolution
    result: Storage | None = None  # stands for its values in the step's formula, and is never stored
    layer: Layer | None = None  # the convolution that it computes
    input: Storage | None = None  # which a tuned method reads, in the layer's type
    terms: Terms | None = None  # that it reduces

    @property
    def results(self) -> tuple[Storage, ...]:
        """Returns all that stand for values of its own in a formula."""
        return (self.result,) if self.result else ()

    @property
    def reductions(self) -> tuple[Terms, ...]:
        """Returns the terms that it reduces into each of its `results`."""
        return (self.terms,) if self.terms else ()

    @property
    def dtype(self) -> str:
        return self.layer.dtype if self.layer else "f32"

    @property
    def operands(self) -> tuple[Storage, ...]:
        """Returns the tensors that it reads through no formula, which are best stored in `dtype`."""
        return (self.input,) if self.input else ()

    @property
    def formulas(self) -> tuple[Formula, ...]:
        """Returns the formulas that it computes besides the step's own."""
        return ()

    @property
    def reads(self) -> list[Storage]:
        return [*self.operands, *(storage for formula in self.formulas for storage in formula.reads)]

    @property
    def has_bytes(self) -> bool:
        """Says whether it has weights of 8 bits."""
        return False

    @property
    def methods(self) -> tuple[str, ...]:
        """Names the methods that its layer may take, unless it may take any."""
        return ()

    @property
    def given(self) -> dict[str, Array]:
        """Returns what its kernels read besides tensors and constants, by the buffer's name."""
        return {}

    def require_method(self, method: str) -> None:
        if self.methods and method not in self.methods:
            raise NotApplicable(
                method, "weights", "in a model, it takes only constant weights that are floats"
            )

    def space(self, step: "Step", target: Target) -> Space:
        """Returns the parameters of its launches. A convolution has those of its layer's methods instead."""
        raise NotImplementedError

    @abstractmethod
    def launches(self, step: "Step", lowering: Lowering, chosen: Configuration) -> Launches: ...

    @abstractmethod
    def operations(self, step: "Step") -> int:
        """Counts its multiplies and adds, or else its terms."""

    @abstractmethod
    def spec(self, writer: SpecWriter) -> dict[str, Any]:
        """Returns what `from_spec` makes it from again. Later releases must be able to read that."""

    @classmethod
    @abstractmethod
    def from_spec(cls, data: Mapping[str, Any], reader: SpecReader, step: "StepReader") -> "Source": ...

    @abstractmethod
    def estimate(self, at: Array, read: Read, limits: Limits) -> Mapping[Storage, Estimate]:
        """Computes `result` in NumPy, at the positions with these numbers."""

    @abstractmethod
    def sampling(self) -> tuple[int, int]:
        """Returns how many neighbouring positions are estimated together, and in how many reads."""

    @abstractmethod
    def description(self, step: "Step") -> str:
        """Says in a few words what the step does."""

    @abstractmethod
    def family(self, step: "Step") -> str:
        """Names the kind of work, under which a profile adds up such steps."""

    @abstractmethod
    def printed(self, name: Callable[[Storage], str]) -> list[str]:
        """Returns the lines that define `result`."""

    @abstractmethod
    def plainer(self, step: "Step") -> "list[Step]":
        """Returns the same work in the next plainer form, if any, for a driver that got it wrong."""

    def in_float32(self, input: Storage | None = None) -> "Source":
        """Returns it in that `dtype`. It may be given another input."""
        return self

    def without_gaps(self, step: "Step") -> "list[Step]":
        """Returns the same work in a form that multiplies no input by a zero that stands for no tap."""
        return [step]


@dataclass(frozen=True, eq=False)
class Step:
    """Writes `formula` to `out`, as `source` produces each element and in that order."""

    name: str  # of the file's node
    out: View
    formula: Formula
    source: Source
    wide: bool = False  # it computes and stores in float32, whatever the model's type
    retries: int = 0  # how many forms of it a driver got wrong; each is plainer than the last
    unpaired: bool = False  # it must not share its launch with another step

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return *self.source.formulas, self.formula

    @property
    def operations(self) -> set[str]:
        return {name for formula in self.formulas for name in formula.operations}

    @property
    def reads(self) -> list[Storage]:
        """Returns the tensors that must be in memory while it runs, other than constants."""
        found = dict.fromkeys(self.formula.reads + self.source.reads)
        return [storage for storage in found if storage not in self.source.results]

    @property
    def has_bytes(self) -> bool:
        """Says whether any of its values has 8 bits."""
        return self.source.has_bytes or any(one in BYTE_TYPES for own in self.formulas for one in own.types)

    def estimate(self, at: Array, read: Read, limits: Limits) -> Estimate:
        """Computes the output at these positions. A convolution may err as much as `limits` say."""
        return evaluated(self.formula, at, read, self.source.estimate(at, read, limits))

    def printed(self, name: Callable[[Storage], str]) -> list[str]:
        return self.source.printed(name) + self.formula.printed(self.out.printed(name), name)

    def spec(self, writer: SpecWriter) -> dict[str, Any]:
        own = {
            "kind": self.source.kind,
            "out": writer.view(self.out),
            "formula": writer.formula(self.formula),
        }
        return own | self.source.spec(writer)


StepReader = Callable[[Mapping[str, Any]], Step]  # undoes `Step.spec`
