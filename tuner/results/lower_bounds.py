"""How close each winner comes to the least time that the device's peak rates allow its plan."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.target import Target
from tuner.kernels.methods.today import plan_today
from tuner.kernels.probes.peak_rates import BEATEN, PeakRates, describe, lower_bound
from tuner.reports.text.blocks import counted
from tuner.results.layers import LayerResult


class Share(NamedTuple):
    bound_us: float
    of_bound: float  # the lower bound over the measured time
    bound: str

    def __str__(self) -> str:
        return f"{self.of_bound:.0%} {self.bound}"


def bound_shares(
    by_layer: Iterable[LayerResult], target: Target, peak_rates: PeakRates
) -> dict[Layer, Share]:
    """A stale winner has none, since its plan or its driver is not the one that was timed."""
    shares = {}
    for result in by_layer if peak_rates else ():
        if (best := result.winner) and result.best_us and not result.stale:
            plan = plan_today(result.layer, best.trial.method, best.trial.params, target)
            if plan:
                bound_us, bound = lower_bound(peak_rates, result.layer, plan)
                shares[result.layer] = Share(bound_us, bound_us / result.best_us, bound)
    return shares


def bounds_text(peak_rates: PeakRates, shares: Mapping[Layer, Share]) -> str:
    text = f"Peak rates: {describe(peak_rates)}."
    if shares:
        median = statistics.median(share.of_bound for share in shares.values())
        bounds = Counter(share.bound for share in shares.values()).most_common()
        text += f" The median winner reaches {median:.0%} of the speed that they allow."
        text += f" Bound by: {', '.join(f'{bound} {count:,}' for bound, count in bounds)}."
    if beaten := sum(share.of_bound > BEATEN and share.bound != "memory" for share in shares.values()):
        text += (
            f" These rates are too low: {counted(beaten, 'winner')} beat them, so the machine was busy as"
            " they were measured. The next sweep or `tuner check --update` measures them again."
        )
    return text
