"""What a model is made of once it is read. Each step becomes the launches of one method, or one kernel."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.operands import Array
from tuner.kernels.steps.view import Index, Shape, Storage, View

# As OpenCL C, on vectors of floats. A NaN in any operand that matters stays a NaN.
OPERATIONS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "weigh": "{1} == 0.0f ? {1} : {0} * {1}",  # a product in which a weight of zero hides even a NaN
    "div": "{0} / {1}",
    "pow": "pow({0}, {1})",
    "max": "({0} < {1}) | ({1} != {1}) ? {1} : {0}",
    "min": "({0} > {1}) | ({1} != {1}) ? {1} : {0}",
    "prelu": "{0} < 0.0f ? {0} * {1} : {0}",
    "sqrt": "sqrt({0})",
    "exp": "exp({0})",
    "erf": "erf({0})",
    "tanh": "tanh({0})",
    "sigmoid": "1.0f / (1.0f + exp(-{0}))",
}


class Apply(NamedTuple):
    operation: str
    operands: tuple[int, ...]  # the numbers of earlier terms


Term = View | float | Apply


@dataclass(frozen=True)
class Formula:
    """A value for each position in `shape`: that of the last term. Every view has that shape."""

    shape: Shape
    terms: tuple[Term, ...]

    @classmethod
    def of(cls, view: View) -> "Formula":
        return cls(view.shape, (view,))

    @property
    def views(self) -> list[View]:
        return [term for term in self.terms if isinstance(term, View)]

    def reading(self, storage: Storage) -> list[View]:
        return [view for view in self.views if view.storage is storage]

    def moved(self, move: Callable[[Index], Index]) -> "Formula":
        terms = tuple(term.moved(move) if isinstance(term, View) else term for term in self.terms)
        return Formula(move(Index.dense(self.shape)).shape, terms)

    def substituted(self, shape: Shape, formulas: Mapping[View, "Formula"]) -> "Formula":
        """With a formula in the place of each of these views. Equal terms become one."""
        numbers: dict[Term, int] = {}

        def append(formula: Formula, replacing: Mapping[View, Formula]) -> int:
            own: list[int] = []
            for term in formula.terms:
                if isinstance(term, Apply):
                    term = Apply(term.operation, tuple(own[operand] for operand in term.operands))
                if isinstance(term, View) and term in replacing:
                    own.append(append(replacing[term], {}))
                else:
                    own.append(numbers.setdefault(term, len(numbers)))
            return own[-1]

        append(self, formulas)
        return Formula(shape, tuple(numbers))


@dataclass(frozen=True, eq=False)
class Reduction:
    """Adds up `formula` over its last `axes`, or takes the largest. `result` has the other axes."""

    operation: str  # add or max
    formula: Formula
    axes: int
    result: Storage


@dataclass(frozen=True, eq=False)
class Conv:
    """`input` and `result` are dense and NHWC. The bias is left to the step's formula.

    With `gaps`, some weights are zeros that stand for no tap at all, so no NaN may pass through them.
    """

    layer: Layer
    input: Storage
    weights: Array
    result: Storage
    gaps: bool = False


@dataclass(frozen=True, eq=False)
class Step:
    """Writes `formula` to `out`. With a `source`, it does so as that produces each element of its result.

    The result is then never stored, and the formula's positions are in its order. A step can also take in the
    step `before` it, whose output only its 1x1 convolution reads.
    """

    name: str
    out: View
    formula: Formula
    source: Reduction | Conv | None = None
    before: "Step | None" = None
    wide: bool = False  # it computes and stores in float32, whatever the model's type
    retries: int = 0  # how many forms of it a driver got wrong; each is plainer than the last

    def views(self) -> Iterator[View]:
        yield from self.formula.views
        if isinstance(self.source, Reduction):
            yield from self.source.formula.views

    @property
    def operations(self) -> set[str]:
        """Those of all its formulas."""
        terms = self.formula.terms + (self.source.formula.terms if isinstance(self.source, Reduction) else ())
        own = {term.operation for term in terms if isinstance(term, Apply)}
        return own | self.before.operations if self.before else own

    @property
    def reads(self) -> list[Storage]:
        """The tensors that must be in memory while it runs, other than constants."""
        found = [view.storage for view in self.views() if view.storage.values is None]
        if self.before:
            found += self.before.reads
        elif isinstance(self.source, Conv):
            found.append(self.source.input)
        return [one for one in dict.fromkeys(found) if not self.source or one is not self.source.result]
