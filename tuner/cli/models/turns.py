"""Times rivals in short turns, so that all of them meet the same machine."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tuner.kernels.core.operands import Array

Run = Callable[[int], object]  # makes so many runs, and waits for them

_LEAST_TURNS, _TURN_S = 5, 0.03
_SAMPLE_S, _MOST_RUNS = 0.005, 16  # of a sample of back-to-back runs
_SLOW_S = 0.2  # a run this long needs no warming up


class Timing(NamedTuple):
    """A machine's speed drifts, so `time_us` is the first rival's median times the median ratio to it."""

    time_us: float
    tail: float  # 19 samples in 20 took less than this many times its median
    doubt: float  # the share by which its ratio to the first rival may be off
    noise: float  # the share by which the slower turns were behind the faster ones
    turns_us: Array


def in_turn(runs: Sequence[Run], seconds: float, each_turn: Callable[[], object] = bool) -> list[Timing]:
    """Takes turns for about so long, and calls `each_turn` after each round of them.

    Each round has its own order, since a device can be faster for a while after light work.
    """
    rounds, ends = list[list[list[float]]](), time.perf_counter() + seconds
    shuffler = np.random.default_rng(0)
    while len(rounds) < _LEAST_TURNS or time.perf_counter() < ends:
        taken = {at: _turn_us(runs[at]) for at in shuffler.permutation(len(runs))}
        rounds.append([taken[at] for at in sorted(taken)])
        each_turn()
    turns_us = np.array([[np.median(turn) for turn in one] for one in rounds])
    timings = []
    for own_us, turns in zip(turns_us.T, zip(*rounds, strict=True), strict=True):
        ratios, samples_us = np.sort(own_us / turns_us[:, 0]), np.concatenate(turns)
        # So many ratios lie on each side of an interval that holds their true median 19 times in 20.
        outside = max(int(len(ratios) / 2 - math.sqrt(len(ratios))), 0)
        fast_us, slow_us = np.quantile(own_us, [0.1, 0.9])
        timings.append(
            Timing(
                time_us=float(np.median(ratios) * np.median(turns_us[:, 0])),
                tail=float(np.quantile(samples_us, 0.95) / np.median(samples_us)),
                doubt=float(ratios[-1 - outside] / ratios[outside] - 1) / 2,
                noise=float(slow_us / fast_us - 1),
                turns_us=own_us,
            )
        )
    return timings


def singly(call: Callable[[], object]) -> Run:
    """Each call is a sample of its own, so that the slow ones show."""

    def run(_: int) -> int:
        call()
        return 1

    return run


def _turn_us(run: Run) -> list[float]:
    """The first sample of a short run is dropped, since the last rival's data is still in the caches.

    A run may return the number of runs that it made, if that is not what was asked.
    """
    count, samples_us, ends = 1, list[float](), time.perf_counter() + _TURN_S
    while len(samples_us) < 2 or time.perf_counter() < ends:
        started = time.perf_counter()
        made = run(count)
        samples_us.append((time.perf_counter() - started) * 1e6 / (made if isinstance(made, int) else count))
        if samples_us[0] > _SLOW_S * 1e6:
            return samples_us
        count = max(1, min(_MOST_RUNS, round(_SAMPLE_S * 1e6 / samples_us[-1])))
    return samples_us[1:]
