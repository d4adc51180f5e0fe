"""A step that reduces each row, several times over, and then goes over it: a softmax or a normalisation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.steps.estimates import Estimate, Read, evaluated, reduced
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.reduction import ELEMENTWISE, Reducing, Reduction, read_terms, terms_spec
from tuner.kernels.steps.spec import SpecReader, SpecWriter
from tuner.kernels.steps.step import Source, Step, StepReader, Terms
from tuner.kernels.steps.view import Index, Storage, View


@dataclass(frozen=True, eq=False)
class Rows(Reducing):
    """The step's last axes go along a row. A later reduction may read the results of the earlier ones."""

    kind = "rows"
    by_result: Mapping[Storage, Terms]

    @property
    def results(self) -> tuple[Storage, ...]:
        return tuple(self.by_result)

    @property
    def reductions(self) -> tuple[Terms, ...]:
        return tuple(self.by_result.values())

    def operations(self, step: Step) -> int:
        return step.out.size * (1 + len(self.by_result))

    def spec(self, writer: SpecWriter) -> dict[str, Any]:
        return {
            "rows": [[writer.tensor(one), terms_spec(own, writer)] for one, own in self.by_result.items()]
        }

    @classmethod
    def from_spec(cls, data: Mapping[str, Any], reader: SpecReader, step: StepReader) -> Source:
        return cls({reader.tensor(result): read_terms(terms, reader) for result, terms in data["rows"]})

    def estimate(self, at: Array, read: Read, limits: Limits) -> Mapping[Storage, Estimate]:
        taps, found = self.reductions[0].taps, dict[Storage, Estimate]()
        rows, numbers = np.unique(at // taps, return_inverse=True)
        for result, terms in self.by_result.items():
            earlier = {
                one: Estimate(values[:, None], errors[:, None]) for one, (values, errors) in found.items()
            }
            every = evaluated(terms.formula, rows[:, None] * taps + np.arange(taps), read, earlier)
            found[result] = reduced(terms.operation, every)
        return {
            result: Estimate(values[numbers], errors[numbers]) for result, (values, errors) in found.items()
        }

    def sampling(self) -> tuple[int, int]:
        taps = self.reductions[0].taps
        return taps, taps * (1 + len(self.by_result))

    def description(self, step: Step) -> str:
        rows, taps = self.results[0].size, self.reductions[0].taps
        what = (
            "softmax" if self.reductions[0].operation == "max" and "exp" in step.operations else "normalising"
        )
        return f"{what} {rows:,} row{'s' * (rows > 1)} of {taps:,}"

    def family(self, step: Step) -> str:
        return "softmax and normalisations"

    def printed(self, name: Callable[[Storage], str]) -> list[str]:
        return [line for one, terms in self.by_result.items() for line in Reduction(terms, one).printed(name)]

    def plainer(self, step: Step) -> list[Step]:
        """Each reduction gets a launch, and stores its results."""
        steps = []
        for stored, terms in self.by_result.items():
            result = View.new([stored.size])
            out = View(stored, Index.dense(result.shape))
            steps.append(
                Step(step.name, out, Formula.of(result), Reduction(terms, result.storage), wide=True)
            )
        return [*steps, replace(step, source=ELEMENTWISE)]
