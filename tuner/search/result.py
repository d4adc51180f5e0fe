"""A search knows each configuration that it has tried by its identity, its family and its result."""

import math
import random
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain

from tuner.kernels.core.space import Params, Space, key

Identity = tuple[tuple[str, object], ...]  # from `key`

_DRAWS = 20  # repeats in a row that show a space to be nearly spent, and so small enough to walk

KINDS = ("form", "tile")  # the parameters that choose another kernel, and not a size of the same one
FormAndTile = tuple[str | None, str | None]


def kind_of(params: Params) -> FormAndTile:
    return params.get("form"), params.get("tile")


def kind_values(params: Params) -> Params:
    return {name: params[name] for name in KINDS if name in params}


@dataclass(frozen=True, slots=True)
class Result:
    """`time_us` is infinite for a failure, and also while the configuration is still `in_flight`."""

    params: Params
    time_us: float = math.inf
    stage_times_us: Mapping[str, float] = field(default_factory=dict)
    in_flight: bool = False

    @property
    def works(self) -> bool:
        return self.time_us < math.inf


def untried_at_random(
    space: Space, tried: Container[Identity], rng: random.Random, walk: Iterable[Params]
) -> Params | None:
    """Draws an untried configuration, or else takes the next one of `walk`. A spent space gives None."""
    drawn = (space.draw(rng) for _ in range(_DRAWS))
    return next((one for one in chain(drawn, walk) if one is not None and key(one) not in tried), None)
