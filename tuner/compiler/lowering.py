"""The launches of each step of a model, with the method and parameters that are chosen for it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tuner.compiler.choosing import APART, ModelProblems, choose
from tuner.compiler.packing import Packings
from tuner.compiler.pairing import with_pairs
from tuner.kernels.core.problem import StepProblem
from tuner.kernels.core.target import Target
from tuner.kernels.steps.step import Launches, Lowering, Step
from tuner.kernels.steps.view import Storage
from tuner.table.choice import Choice
from tuner.table.table import Table


class LoweredStep(NamedTuple):
    step: Step
    launches: Launches
    elements: Mapping[Storage, str]  # the stored type of each of the model's tensors
    problem: StepProblem
    choice: Choice
    parts: Sequence[Step]  # the two steps of a pair, or else the step itself

    @property
    def work(self) -> str:
        """Says in a few words what it does."""
        method = f"{self.choice.method} " * bool(self.problem.layer)
        return method + self.step.source.description(self.step)


def lowered(steps: Sequence[Step], table: Table, packings: Packings | None = None) -> list[LoweredStep]:
    """`packings` are those of the model's other sizes, and gain this one's."""
    model = ModelProblems.as_timed(steps, table)

    def choice(step: Step) -> Choice:
        own = choose(step, model, table)
        return packings.held(step, own, table) if packings else own

    return lowered_as(model, table.target, cache(choice))


def lowered_as(model: ModelProblems, target: Target, choice: Callable[[Step], Choice]) -> list[LoweredStep]:
    lowering = Lowering(target, model.elements)
    return [
        LoweredStep(
            step,
            step.source.launches(step, lowering, choice(step)),
            model.elements,
            model.of[step],
            choice(step),
            model.pairs.get(step, (step,)),
        )
        for step in with_pairs(model.steps, model.pairs, lambda pair: choice(pair) != APART)
    ]
