"""What a set of timing samples says, and when there are enough, as pure functions.

Other work on a machine only ever adds time. So a result is a low quantile of its samples, and it is settled
once the fastest few agree, however slow the others were.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

MAX_LAUNCHES = 256  # queued at once; Mali's driver leaks memory with many more
WARM_UP_S = 0.025
GOVERNOR_S = 0.1  # a mobile GPU's clock follows the load of this long, or of half as long
SHORT_US = 500  # the host queues a longer run well before the device has finished the last one

_LEAST_ROUNDS, _USUAL_ROUNDS, _MOST_ROUNDS = 3, 8, 32


@dataclass
class TimeSamples:
    """Holds the times of one run of one plan, in microseconds. Only a short run has any on the device."""

    clock_us: list[float] = field(default_factory=list)
    device_us: list[float] = field(default_factory=list)


def low(samples: Sequence[float]) -> float:
    """Returns the value that an eighth of the samples lie under."""
    return sorted(samples)[len(samples) // 8]


def spread(samples: Sequence[float]) -> float:
    """Returns the interquartile range."""
    if len(samples) < 2:
        return 0.0
    first, _, third = statistics.quantiles(samples, method="inclusive")
    return third - first


def settled(samples: Sequence[float], tolerance: float, count: int = 3) -> bool:
    """Returns whether the `count` fastest samples agree."""
    return len(samples) >= count and sorted(samples)[count - 1] <= (1 + tolerance) * min(samples)


def warm_enough(periods_us: Sequence[float]) -> bool:
    """Returns whether the clock has stopped rising, given the fastest run in each of a governor's periods."""
    return len(periods_us) >= 20 or (
        len(periods_us) >= 3 and min(periods_us[-2:]) > 0.97 * min(periods_us[:-2])
    )


def runs_per_sample(run_us: float, launches: int, sample_us: float) -> int:
    """Returns enough back-to-back runs that waiting for the queue is a small part of a sample."""
    return max(1, min(round(sample_us / run_us), MAX_LAUNCHES // launches))


def screened_enough(samples_us: Sequence[float], spent_s: float, best_us: float) -> bool:
    """Far behind the best so far, one long run is enough. A short one may only have been interrupted."""
    fastest_us = min(samples_us)
    if fastest_us > 1.5 * best_us:
        return fastest_us > 20_000 or settled(samples_us, 0.05, 2) or len(samples_us) >= 5
    return settled(samples_us, 0.02) or (len(samples_us) >= 3 and spent_s > 0.02)


def still_close(finalists: Sequence[TimeSamples]) -> list[bool]:
    """Says which finalists need more samples. One far behind drops out, unless noise may be the cause."""
    best_us = min(min(one.clock_us) for one in finalists)

    def beaten(samples_us: Sequence[float]) -> bool:
        if min(samples_us) > 100_000:
            return min(samples_us) > 2 * best_us
        enough = settled(samples_us, 0.05) or len(samples_us) >= _USUAL_ROUNDS
        return min(samples_us) > 1.3 * best_us and enough

    return [not beaten(one.clock_us) for one in finalists]


def rounds_enough(finalists: Sequence[TimeSamples], spent_s: float, allowed_s: float) -> bool:
    """`finalists` are those that are still close."""
    rounds = max(len(one.clock_us) for one in finalists)
    if rounds >= _MOST_ROUNDS or (rounds >= _LEAST_ROUNDS and spent_s > allowed_s):
        return True
    return rounds >= _USUAL_ROUNDS and all(
        settled(one.clock_us, 0.03 if one.device_us else 0.015)
        and (not one.device_us or settled(one.device_us, 0.015))
        for one in finalists
    )
