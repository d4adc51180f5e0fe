"""How close each winner comes to the least time that the device's ceilings allow its plan."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.target import Target
from tuner.kernels.methods.today import plan_today
from tuner.kernels.probes.peak_rates import BEATEN, Ceilings, describe, floor
from tuner.reports.text.blocks import counted
from tuner.results.layers import Standing


class Share(NamedTuple):
    floor_us: float
    of_floor: float  # the floor over the measured time
    bound: str

    def __str__(self) -> str:
        return f"{self.of_floor:.0%} {self.bound}"


def floor_shares(standings: Iterable[Standing], target: Target, ceilings: Ceilings) -> dict[Layer, Share]:
    """A stale winner has none, since its plan or its driver is not the one that was timed."""
    shares = {}
    for standing in standings if ceilings else ():
        if (best := standing.winner) and standing.best_us and not standing.stale:
            plan = plan_today(standing.layer, best.trial.method, best.trial.params, target)
            if plan:
                floor_us, bound = floor(ceilings, standing.layer, plan)
                shares[standing.layer] = Share(floor_us, floor_us / standing.best_us, bound)
    return shares


def floors_text(ceilings: Ceilings, shares: Mapping[Layer, Share]) -> str:
    text = f"Ceilings: {describe(ceilings)}."
    if shares:
        median = statistics.median(share.of_floor for share in shares.values())
        bounds = Counter(share.bound for share in shares.values()).most_common()
        text += f" The median winner reaches {median:.0%} of the speed that they allow."
        text += f" Bound by: {', '.join(f'{bound} {count:,}' for bound, count in bounds)}."
    if beaten := sum(share.of_floor > BEATEN and share.bound != "memory" for share in shares.values()):
        text += (
            f" The ceilings are too low: {counted(beaten, 'winner')} beat them, so the machine was busy when"
            " they were measured. The next sweep or `tuner check --update` measures them again."
        )
    return text
