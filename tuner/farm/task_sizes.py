"""How a kind's problems and time are cut into tasks. Which device runs a task is left to the pool."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

from tuner.farm.devices import DeviceKind
from tuner.kernels.core.problem import Problem, layer_of
from tuner.kernels.methods.registry import applies
from tuner.sweep.settings import Settings

TASKS_PER_DEVICE = 2  # in the pool at once, so that a device has its next one and Dask has some to move
_BUILDS = {"winograd": 2, "fft": 2}  # about so many of their kernels change in a trial
_ROUNDS, _SHORTEST_ROUND_S = 3, 120.0


def next_problems(kind: DeviceKind, problems: Sequence[Problem], settings: Settings) -> list[Problem]:
    """Takes waiting problems, the heaviest first. `problems` are all those of the sweep.

    Without a time budget, tasks shrink to one light problem, so that the devices end together. With one,
    they are of equal weight, and problems that have had the fewest turns come first.
    """
    timed, share = settings.time_s is not None, TASKS_PER_DEVICE * len(kind.members)
    kind.waiting.sort(
        key=lambda problem: (-kind.turns[problem], _weight([problem], settings), problem.operations)
    )
    room = _weight(problems, settings) / share if timed else _weight(kind.waiting, settings) / (1.5 * share)
    taken = [kind.waiting.pop()]
    while kind.waiting and _weight([*taken, kind.waiting[-1]], settings) <= room:
        taken.append(kind.waiting.pop())
    return taken


def seconds_for(
    taken: Sequence[Problem], others: Iterable[Problem], kind: DeviceKind, round_s: float, settings: Settings
) -> float:
    """Returns a task's part of a round, in which its problems and the `others` as far behind get a turn."""
    turns = min(kind.turns[problem] for problem in taken)
    own = _weight(taken, settings)
    rest = _weight((one for one in others if kind.turns[one] <= turns), settings)
    return round_s * min(1.0, len(kind.members) * own / (own + rest))


def round_s(settings: Settings) -> float:
    """A long budget is spent in rounds, so that a device which joins or is lost changes the shares."""
    return max((settings.time_s or math.inf) / _ROUNDS, _SHORTEST_ROUND_S)


def _weight(problems: Iterable[Problem], settings: Settings) -> float:
    """Weighs what there is to win under a time budget, and else the builds of one trial of each method."""
    if settings.time_s is not None:
        return sum(math.sqrt(problem.count * problem.operations) for problem in problems)
    return sum(_builds(problem, settings.methods) for problem in problems)


@lru_cache(maxsize=4096)
def _builds(problem: Problem, methods: tuple[str, ...]) -> float:
    if not (layer := layer_of(problem)):
        return 1.1
    return 0.1 + sum(_BUILDS.get(method, 1) for method in methods if applies(layer, method))
