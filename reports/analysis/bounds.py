"""How close a device's winners come to what its peak rates allow, for every report to quote."""

import statistics
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from tuner.kernels.probes.peak_rates import BEATEN
from tuner.results.lower_bounds import Share


@dataclass(frozen=True)
class Bounds:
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
