"""The layers of one source, such as a built-in set or a model file."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.problem import Problem, StepProblem

P = TypeVar("P", Layer, StepProblem, Problem)


@dataclass(frozen=True)
class Skipped:
    """The source has this convolution, which we cannot tune."""

    name: str
    reason: str
    count: int = 1


@dataclass(frozen=True)
class Network:
    """`layers` are in the source's order with their own names and counts, so equal ones may recur.

    A model that is tuned as it will run has `steps` instead. Among them is each pair that two steps could be.
    """

    name: str
    layers: tuple[Layer, ...]
    skipped: tuple[Skipped, ...] = ()
    steps: tuple[StepProblem, ...] = ()

    @property
    def problems(self) -> tuple[Problem, ...]:
        return *self.layers, *self.steps


def distinct(problems: Iterable[P]) -> list[P]:
    """Joins equal problems, in order of first use, with every name and tile and the summed count."""
    uses: dict[P, list[P]] = {}
    for problem in problems:
        uses.setdefault(problem, []).append(problem)
    return [same[0] if len(same) == 1 else _merge(same) for same in uses.values()]


def _merge(same: list[P]) -> P:
    return replace(
        same[0],
        name=" | ".join(dict.fromkeys(one.name for one in same if one.name)),
        count=sum(one.count for one in same),
        tiles=tuple(dict.fromkeys(tile for one in same for tile in one.tiles)),
    )
