"""What the search knows of one configuration."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from tuner.kernels.core.space import Params

Key = tuple[tuple[str, object], ...]

KINDS = ("form", "tile")  # the parameters that choose another kernel, and not a size of the same one
Kind = tuple[str | None, str | None]


def kind_of(params: Params) -> Kind:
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
