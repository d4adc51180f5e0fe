"""A step is a source of values, such as a convolution, and a formula that finishes them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.steps.code import Code
from tuner.kernels.steps.estimates import Estimate, Read, evaluated
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.view import Storage, View


class Configuration(Protocol):
    """A table chooses one of these for a layer."""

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
    choose: Callable[[Layer, bool], Configuration]  # with True, only the direct method may be chosen


class Launches(NamedTuple):
    """A step's plan has buffers of its own: `tensors` are some of the model's, and `values` fill others."""

    plan: Plan
    tensors: Mapping[str, Storage]
    values: Mapping[str, Array]
    method: str = ""  # that the table chose

    @classmethod
    def of(cls, plan: Plan, step: "Step", code: Code, **values: Array) -> "Launches":
        return cls(
            plan, {"output": step.out.storage, **code.tensors}, {"epilogue": code.constants(), **values}
        )


class Source(ABC):
    """Each kind of step has one of these. Only a pass that looks for a pattern asks which kind it is."""

    result: Storage | None = None  # stands for its values in the step's formula, and is never stored
    layer: Layer | None = None  # the convolution that it computes
    input: Storage | None = None  # which a tuned method reads, in the layer's type

    @property
    def formulas(self) -> tuple[Formula, ...]:
        """Returns the formulas that it computes besides the step's own."""
        return ()

    @property
    def reads(self) -> list[Storage]:
        return [storage for formula in self.formulas for storage in formula.reads]

    @abstractmethod
    def launches(self, step: "Step", lowering: Lowering) -> Launches: ...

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
    def printed(self, name: Callable[[Storage], str]) -> list[str]:
        """Returns the lines that define `result`."""

    @abstractmethod
    def plainer(self, step: "Step") -> "list[Step]":
        """Returns the same work in the next plainer form, if any, for a driver that got it wrong."""

    def in_float32(self, input: Storage | None) -> "Source":
        """Returns it with its layer in float32, reading this input."""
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

    @property
    def operations(self) -> set[str]:
        return {name for formula in (self.formula, *self.source.formulas) for name in formula.operations}

    @property
    def reads(self) -> list[Storage]:
        """Returns the tensors that must be in memory while it runs, other than constants."""
        found = dict.fromkeys(self.formula.reads + self.source.reads)
        return [storage for storage in found if storage is not self.source.result]

    def estimate(self, at: Array, read: Read, limits: Limits) -> Estimate:
        """Computes the output at these positions. A convolution may err as much as `limits` say."""
        return evaluated(self.formula, at, read, self.source.estimate(at, read, limits))

    def printed(self, name: Callable[[Storage], str]) -> list[str]:
        return self.source.printed(name) + self.formula.printed(self.out.printed(name), name)
