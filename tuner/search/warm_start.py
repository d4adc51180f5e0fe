"""Picks the winners found elsewhere that are worth trying on a problem."""

import math
from collections.abc import Iterable

from tuner.kernels.choosing.similarity import coordinates
from tuner.kernels.core.problem import Problem
from tuner.kernels.core.space import Params, key
from tuner.kernels.core.target import Target


def warm_starts(
    problem: Problem, target: Target, known: Iterable[tuple[Target, Problem, Params]], count: int = 8
) -> list[Params]:
    """Returns up to `count` distinct winners, those of the most alike problems and devices first."""
    here = coordinates(problem)
    remoteness: dict[int, float] = {}
    ranked = []
    for device, other, params in list(known):  # the list keeps each device alive, and so its id its own
        if id(device) not in remoteness:
            remoteness[id(device)] = _device_distance(target, device)
        ranked.append((math.dist(here, coordinates(other)) + remoteness[id(device)], params))
    ranked.sort(key=lambda entry: entry[0])
    found: dict[object, Params] = {}
    for _, params in ranked:
        if len(found) >= count:
            break
        found.setdefault(key(params), params)
    return list(found.values())


def _device_distance(a: Target, b: Target) -> float:
    """The unit is that of layer distances, doublings."""
    if a.model == b.model:
        return 0.0 if a.driver == b.driver else 0.25
    size = 0.5 * abs(math.log2(max(a.compute_units, 1) / max(b.compute_units, 1)))
    if a.kind != b.kind:
        return 20.0 + size
    return (1.0 if a.family == b.family else 4.0) + size
