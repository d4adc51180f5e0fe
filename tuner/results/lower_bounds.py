"""Says how close each winner comes to the least time that the device's peak rates allow its plan."""

import statistics
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tuner.kernels.core.problem import Problem
from tuner.kernels.core.target import Target
from tuner.kernels.methods.stored_params import plan_today
from tuner.kernels.probes.peak_rates import BEATEN, PeakRates, lower_bound
from tuner.results.layers import LayerResult


class Share(NamedTuple):
    bound_us: float
    of_bound: float  # the lower bound over the measured time
    bound: str

    def __str__(self) -> str:
        return f"{self.of_bound:.0%} {self.bound}"


def bound_shares(
    by_layer: Iterable[LayerResult], target: Target, peak_rates: PeakRates
) -> dict[Problem, Share]:
    """A stale winner has none, since its plan or its driver is not the one that was timed."""
    shares: dict[Problem, Share] = {}
    for result in by_layer if peak_rates else ():
        if (best := result.winner) and result.best_us and not result.stale:
            plan = plan_today(result.layer, best.trial.method, best.trial.params, target)
            if plan:
                bound_us, bound = lower_bound(peak_rates, result.layer, plan)
                shares[result.layer] = Share(bound_us, bound_us / result.best_us, bound)
    return shares


class Bounds(NamedTuple):
    of_bound: float  # the median winner's lower bound over its time
    set_by: list[tuple[str, int]]  # layers by what sets their bound, the commonest first
    beaten: int  # winners faster than the peak rates allow. A cache can beat the memory's, so not those.


def summarise(shares: Collection[Share]) -> Bounds | None:
    if not shares:
        return None
    return Bounds(
        statistics.median(share.of_bound for share in shares),
        Counter(share.bound for share in shares).most_common(),
        sum(share.of_bound > BEATEN and share.bound != "memory" for share in shares),
    )
