"""Made-up times for any space, to exercise a search without a device."""

import random
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from tuner.kernels.core.space import Params, Space, distance


@dataclass(frozen=True)
class Landscape:
    """A stage takes 10 us, and a tenth more for each doubling between a parameter and its `ideal` value.

    `slowdowns` multiply the times of the forms and tiles that they name.
    """

    space: Space
    ideal: Params
    slowdowns: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def at_random(cls, space: Space, seed: int) -> "Landscape":
        rng = random.Random(seed)
        ideal: dict[str, object] = {}
        for start in space.starts:
            ideal |= space.draw(rng, {"form": start["form"]} if "form" in start else {}) or start
        return cls(space, ideal)

    def run(self, params: Params) -> tuple[float, dict[str, float]]:
        """The whole time and each stage's, as `Search.tell` takes them."""
        factors: dict[str, float] = defaultdict(lambda: 1.0)
        for parameter in self.space.active(params.get("form")):
            value = params[parameter.name]
            if isinstance(value, str):
                factors[parameter.stage] *= self.slowdowns.get(value, 1)
            else:
                factors[parameter.stage] *= 1.1 ** distance(value, self.ideal.get(parameter.name, value))
        shared = factors.pop("", 1)
        stages_us = {stage: 10 * shared * factor for stage, factor in factors.items()}
        return sum(stages_us.values()) or 10 * shared, stages_us
