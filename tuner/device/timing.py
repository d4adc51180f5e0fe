"""When to stop timing, as pure functions of the samples."""

import statistics
from collections.abc import Sequence

MAX_LAUNCHES = 256  # queued at once; Mali's driver leaks memory with many more
WARM_UP_S = 0.025


def spread(samples: Sequence[float]) -> float:
    """The interquartile range."""
    if len(samples) < 2:
        return 0.0
    low, _, high = statistics.quantiles(samples, method="inclusive")
    return high - low


def runs_per_sample(run_us: float, launches: int, sample_us: float) -> int:
    """Enough back-to-back runs that waiting for the queue is a small part of a sample."""
    return max(1, min(round(sample_us / run_us), MAX_LAUNCHES // launches))


def steady(samples: Sequence[float], tolerance: float) -> bool:
    return spread(samples) <= tolerance * statistics.median(samples)


def screened_enough(samples_us: Sequence[float], spent_s: float, best_us: float) -> bool:
    """Far behind the best so far, one long run is enough. A short one may only have been interrupted."""
    fastest_us = min(samples_us)
    if fastest_us > 1.5 * best_us:
        return fastest_us > 20_000 or len(samples_us) >= (2 if steady(samples_us, 0.05) else 5)
    return len(samples_us) >= 3 and (steady(samples_us, 0.02) or spent_s > 0.02)


def rounds_enough(samples_us: Sequence[Sequence[float]], spent_s: float) -> bool:
    """Whether finalists have been timed enough. Only those close to the best must be steady."""
    rounds = max(map(len, samples_us))
    if rounds < 7:
        return rounds >= 3 and spent_s > 1
    best = min(map(statistics.median, samples_us))
    close = [samples for samples in samples_us if statistics.median(samples) < 1.2 * best]
    return rounds >= 31 or spent_s > 1 or all(steady(samples, 0.015) for samples in close)


def drift(earlier_us: Sequence[float], later_us: Sequence[float]) -> float:
    """How much slower the same plans have become: 0.1 is a tenth."""
    return statistics.median(later / earlier for earlier, later in zip(earlier_us, later_us, strict=True)) - 1
