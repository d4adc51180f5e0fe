"""The steps that reduce.cl runs: a formula alone, or a reduction of one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tuner.kernels.core.layer import one_of
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.core.space import Space
from tuner.kernels.core.target import Target
from tuner.kernels.steps.estimates import Estimate, Read, evaluated, reduced
from tuner.kernels.steps.formula import Apply, Formula
from tuner.kernels.steps.operations import REDUCTIONS
from tuner.kernels.steps.positions import WIDEST
from tuner.kernels.steps.reduction.launch import reduce_launches, reduce_space
from tuner.kernels.steps.spec import SpecReader, SpecWriter
from tuner.kernels.steps.step import Configuration, Launches, Lowering, Source, Step, StepReader, Terms
from tuner.kernels.steps.view import Storage, View

_NAMES = {"add": "sum", "mul": "product", "max": "maximum", "min": "minimum"}


class Reducing(Source):
    """Such a step is one launch of reduce.cl."""

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return tuple(terms.formula for terms in self.reductions)

    def space(self, step: Step, target: Target) -> Space:
        return reduce_space(step, target)

    def launches(self, step: Step, lowering: Lowering, chosen: Configuration) -> Launches:
        return reduce_launches(step, lowering, chosen.params)


class Elementwise(Reducing):
    """This is the source of a step that is only its formula."""

    kind = "formula"

    def operations(self, step: Step) -> int:
        return step.out.size

    def spec(self, writer: SpecWriter) -> dict[str, Any]:
        return {}

    @classmethod
    def from_spec(cls, data: Mapping[str, Any], reader: SpecReader, step: StepReader) -> Source:
        return ELEMENTWISE

    def estimate(self, at: Array, read: Read, limits: Limits) -> Mapping[Storage, Estimate]:
        return {}

    def sampling(self) -> tuple[int, int]:
        return WIDEST, WIDEST

    def description(self, step: Step) -> str:
        return f"{step.out.size:,} elements: {', '.join(step.formula.operations) or 'copy'}"

    def family(self, step: Step) -> str:
        return "element-wise formulas" if step.formula.operations else "copies"

    def printed(self, name: Callable[[Storage], str]) -> list[str]:
        return []

    def plainer(self, step: Step) -> list[Step]:
        """It gives up its vectors, and then runs one operation at a time."""
        if not step.retries:
            return [replace(step, retries=1)]
        shape, terms, steps = step.formula.shape, list(step.formula.terms), []
        for number, term in enumerate(terms):
            if isinstance(term, Apply):
                operands = [terms[operand] for operand in term.operands]
                formula = Formula(shape, (*operands, Apply(term.operation, tuple(range(len(operands))))))
                last = number == len(terms) - 1
                terms[number] = out = step.out if last else View.new(shape, element=formula.element)
                steps.append(replace(step, out=out, formula=formula))
        return steps if len(steps) > 1 else []


ELEMENTWISE = Elementwise()


@dataclass(frozen=True, eq=False)
class Reduction(Reducing):
    kind = "reduction"
    terms: Terms = field()
    result: Storage = field()  # has the axes that are not reduced

    def operations(self, step: Step) -> int:
        return step.out.size * self.terms.taps

    def spec(self, writer: SpecWriter) -> dict[str, Any]:
        return {"terms": terms_spec(self.terms, writer), "result": writer.tensor(self.result)}

    @classmethod
    def from_spec(cls, data: Mapping[str, Any], reader: SpecReader, step: StepReader) -> Source:
        return cls(read_terms(data["terms"], reader), reader.tensor(data["result"]))

    def estimate(self, at: Array, read: Read, limits: Limits) -> Mapping[Storage, Estimate]:
        taps = self.terms.taps
        terms = evaluated(self.terms.formula, at[:, None] * taps + np.arange(taps), read, {})
        return {self.result: reduced(self.terms.operation, terms)}

    def sampling(self) -> tuple[int, int]:
        return WIDEST, WIDEST * self.terms.taps

    def description(self, step: Step) -> str:
        return f"{step.out.size:,} {_NAMES[self.terms.operation]}s".replace("imums", "ima")

    def family(self, step: Step) -> str:
        return "pooling, resizing and other reductions"

    def printed(self, name: Callable[[Storage], str]) -> list[str]:
        whole = f"{_NAMES[self.terms.operation]} of each {self.terms.taps} terms"
        return [*self.terms.formula.printed("terms", name), f"{name(self.result)} = {whole}"]

    def plainer(self, step: Step) -> list[Step]:
        return [] if step.retries else unfused(step, self)


def terms_spec(terms: Terms, writer: SpecWriter) -> list[Any]:
    return [terms.operation, writer.formula(terms.formula), terms.axes]


def read_terms(data: Sequence[Any], reader: SpecReader) -> Terms:
    operation, formula, axes = data
    return Terms(one_of("reduction", operation, tuple(REDUCTIONS)), reader.formula(formula), int(axes))


def unfused(step: Step, source: Source) -> list[Step]:
    """Returns a step that only stores the source's result, and one that applies the formula to that."""
    (result,) = (view for view in step.formula.views if view.storage is source.result)
    stored = View.new(result.shape, element=Formula.of(result).element)
    formula = step.formula.substituted(result.shape, {result: Formula.of(stored)})
    bare = Step(step.name, stored, Formula.of(result), source, wide=True, retries=1)
    return [bare, Step(step.name, step.out, formula, ELEMENTWISE, wide=step.wide)]
