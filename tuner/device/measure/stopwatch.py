"""Takes the timing samples of loaded plans: by the host's clock, and on the device.

A small layer's clock time is the host's cost of launching it. Its time on the device shows only while the
queue is never empty. So its runs are queued behind a kernel that keeps the device busy until the host has
queued them all, and are timed by the device's own events, from the end of that kernel.
"""

import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tuner.device.gpu_clock import GpuClock, gpu_clock, shown_here
from tuner.device.measure import timing
from tuner.device.measure.timing import TimeSamples
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.plan import Plan, Program
from tuner.kernels.core.target import Target

BUSY_PROGRAM = Program(
    "__kernel void keep_busy(__global uint *out, int rounds)\n"
    "{ uint value = rounds; for (int i = 0; i < rounds; i++) value = value * value + 1; *out = value; }\n"
)
_MOST_BUSY_US = 50_000  # far within a watchdog's limit
_DEVICE_RUNS = 32
_BUSY_ATTEMPTS = 4


class Burst(NamedTuple):
    """A burst is back-to-back runs of a loaded plan, behind `keep_busy` if that is given any rounds."""

    plan: int
    runs: int
    busy_rounds: int = 0


class Timed(NamedTuple):
    """Holds a burst's times in microseconds. The last two are from events, and zero without `keep_busy`."""

    clock_us: float
    queueing_us: float
    busy_us: float = 0.0
    device_us: float = 0.0


class Stopwatch(ABC):
    """A subclass sets `_target`, and `_plans` to those that it has loaded."""

    _target: Target
    _plans: Sequence[Plan] = ()
    _rested_s = 0.5  # of idleness, after which a device is warmed up again

    def __init__(self) -> None:
        self._busy_until = -math.inf
        self._launch_us = math.inf  # the least that the host has taken to queue a launch
        self._round_us = 0.01  # of `keep_busy`, as last seen
        self._busy_per_launch_us = 20.0  # follows what the host needs

    def _warm(self, burst: Burst) -> None:
        """Has the device repeat `burst` for `timing.WARM_UP_S` before it is timed."""
        warm_at = time.perf_counter() + timing.WARM_UP_S
        while time.perf_counter() < warm_at:
            self._time([burst])

    @abstractmethod
    def _time(self, bursts: Sequence[Burst]) -> list[Timed]: ...

    @abstractmethod
    def _profile(self, plan: int) -> Iterable[tuple[str, float]]:
        """Runs it once, and returns each launch's stage and its microseconds by its event."""

    def _clocks_shown(self) -> Mapping[str, Sequence[str]]:
        """Returns the clocks that the system shows on the machine that has the device."""
        return shown_here()

    def _gpu_clock(self) -> GpuClock | None:
        return gpu_clock(self._clocks_shown()) if self._target.mobile else None

    def _with_clock(self, checked: Outcome) -> Outcome:
        """Adds the GPU's clock to the outcome. Call it as the last sample ends."""
        self._busy_until, clock = time.perf_counter(), self._gpu_clock()
        return replace(checked, gpu_mhz=clock.mhz) if clock else checked

    def _at_once(self, round_us: float) -> int:
        """Returns how many rounds of samples to take before looking at them."""
        return 1

    def _time_trial(self, checked: Outcome, run_us: float, best_us: float) -> Outcome:
        """Times the one loaded plan for as long as it may yet beat `best_us`. `run_us` is its first run."""
        if run_us > 2 * best_us + 20_000:  # even a first run's overheads cannot explain it
            return self._with_times(checked, TimeSamples([run_us]))
        self._warm_up(0, run_us)
        if run_us < 20_000:
            (run_us,) = self._clock_us([Burst(0, 8 if run_us < 300 else 1)])
        launches, gpu = len(self._plans[0].run), self._target.kind == "gpu"
        runs, own = timing.runs_per_sample(run_us, launches, 700), TimeSamples()
        if runs == 1 and timing.SHORT_US <= run_us < 20_000:  # that was as good as any sample
            own.clock_us.append(run_us)
        count, started = self._at_once(runs * run_us), time.perf_counter()
        if run_us < timing.SHORT_US:
            while (times_us := self._device_us([Burst(0, runs)] * count)) and any(times_us):
                own.device_us += filter(None, times_us)
                if not gpu or timing.screened_enough(own.device_us, time.perf_counter() - started, best_us):
                    break
        while not own.clock_us or not (
            (gpu and own.device_us)
            or timing.screened_enough(own.clock_us, time.perf_counter() - started, best_us)
        ):
            own.clock_us += self._clock_us([Burst(0, runs)] * count)
        if gpu and own.device_us and self._credible(own, 0):
            # The builders slow the host, and so every launch. This is what a quiet host gets.
            quiet_us = max(launches * self._launch_us, timing.low(own.device_us))
            own.clock_us = [min(sample, quiet_us) for sample in own.clock_us]
        outcome = self._with_times(self._with_clock(checked), own)
        staged = launches > 1 or self._target.library
        return replace(outcome, stage_times_us=self._stage_times_us(0)) if staged else outcome

    def _time_finalists(self, checked: Outcome, allowed_s: float) -> list[Outcome]:
        """Times the loaded plans in turn, round after round."""
        places = range(len(self._plans))
        first_us = self._clock_us([Burst(at, 1) for at in places])
        self._warm_up(first_us.index(min(first_us)), min(first_us))
        runs_us = dict(enumerate(first_us))
        for _ in range(2):  # one estimate may be disturbed
            quick = [Burst(at, 8 if us < 1000 else 1) for at, us in runs_us.items() if us < 50_000]
            for burst, time_us in zip(quick, self._clock_us(quick), strict=True):
                runs_us[burst.plan] = min(runs_us[burst.plan], time_us)
        # Waiting for the queue costs about as much as a few launches, on any driver.
        sample_us = min(max(1000, 150 * self._launch_us), 5000) if self._launch_us < math.inf else 2000
        bursts = [
            Burst(at, timing.runs_per_sample(runs_us[at], len(self._plans[at].run), sample_us))
            for at in places
        ]
        samples, started, close = [TimeSamples() for _ in places], time.perf_counter(), bursts
        while True:
            turns = close * self._at_once(sum(2 * burst.runs * runs_us[burst.plan] for burst in close))
            self._take_turns(turns, runs_us, samples)
            close = [burst for burst, kept in zip(bursts, timing.still_close(samples), strict=True) if kept]
            spent_s = time.perf_counter() - started
            if timing.rounds_enough([samples[burst.plan] for burst in close], spent_s, allowed_s):
                break
        checked = self._with_clock(checked)
        return [
            replace(self._with_times(checked, samples[at], at), stage_times_us=self._stage_times_us(at))
            for at in places
        ]

    def _take_turns(
        self, turns: Sequence[Burst], runs_us: dict[int, float], samples: Sequence[TimeSamples]
    ) -> None:
        """Takes a clock sample for each turn and, of a short run, one on the device."""
        bursts, counted = [], []
        for burst in turns:
            if runs_us[burst.plan] < 5000:
                bursts.append(Burst(burst.plan, 1))  # brings its weights back into the cache
            counted.append(len(bursts))
            bursts.append(burst)
        times_us = self._clock_us(bursts)
        for burst, at in zip(turns, counted, strict=True):
            samples[burst.plan].clock_us.append(times_us[at])
        short = [burst for burst in turns if min(samples[burst.plan].clock_us) < timing.SHORT_US]
        for burst, time_us in zip(short, self._device_us(short), strict=True):
            samples[burst.plan].device_us += [time_us] if time_us else []

    def _with_times(self, checked: Outcome, own: TimeSamples, at: int = 0) -> Outcome:
        clock_us = timing.low(own.clock_us)
        timed = replace(checked, time_us=clock_us, spread_us=timing.spread(own.clock_us))
        if own.device_us and self._credible(own, at):
            device_us = min(timing.low(own.device_us), clock_us)
            return replace(timed, device_us=device_us, device_spread_us=timing.spread(own.device_us))
        if clock_us >= timing.SHORT_US:
            return replace(timed, device_us=clock_us, device_spread_us=timed.spread_us)
        return timed

    def _credible(self, own: TimeSamples, at: int) -> bool:
        """Some drivers give false event times. What the launches do not explain must be the device's."""
        unexplained_us = min(own.clock_us) - 4 * len(self._plans[at].run) * self._launch_us
        return self._target.kind != "gpu" or min(own.device_us) > unexplained_us / 4

    def _clock_us(self, bursts: Sequence[Burst]) -> list[float]:
        """Returns the time of one run of each burst."""
        times = self._time(bursts) if bursts else []
        for burst, timed in zip(bursts, times, strict=True):
            if (launches := burst.runs * len(self._plans[burst.plan].run)) >= 16:
                self._launch_us = min(self._launch_us, timed.queueing_us / launches)
        return [timed.clock_us / burst.runs for burst, timed in zip(bursts, times, strict=True)]

    def _device_us(self, bursts: Sequence[Burst]) -> list[float | None]:
        """Returns each burst's time of one run on the device, or None if queueing outlasted `keep_busy`."""
        times_us: list[float | None] = [None] * len(bursts)
        for _ in range(_BUSY_ATTEMPTS):
            owed = {at: self._behind_busy(burst) for at, burst in enumerate(bursts) if times_us[at] is None}
            if not owed:
                break
            for (at, burst), timed in zip(owed.items(), self._time(list(owed.values())), strict=True):
                if timed.busy_us > timed.queueing_us and 0 < timed.device_us < timed.clock_us:
                    times_us[at] = timed.device_us / burst.runs
                if 0 < timed.busy_us < 1.1 * timed.clock_us:
                    self._round_us = timed.busy_us / burst.busy_rounds
                needed_us = 1.5 * timed.queueing_us / self._launches(burst)
                # One interruption of the host must not lengthen all later samples.
                self._busy_per_launch_us = min(needed_us, 2 * self._busy_per_launch_us)
        return times_us

    def _behind_busy(self, burst: Burst) -> Burst:
        burst = burst._replace(runs=min(burst.runs, _DEVICE_RUNS))
        busy_us = min(self._launches(burst) * self._busy_per_launch_us, _MOST_BUSY_US)
        return burst._replace(busy_rounds=max(1, min(round(busy_us / self._round_us), 2**26)))

    def _launches(self, burst: Burst) -> int:
        """The two launches of `keep_busy` count several times, since they have events and flush the queue."""
        return burst.runs * len(self._plans[burst.plan].run) + 8

    def _warm_up(self, at: int, run_us: float) -> None:
        """An idle device has lowered its clock."""
        idle_s = time.perf_counter() - self._busy_until
        burst = Burst(at, timing.runs_per_sample(run_us, len(self._plans[at].run), 5000))
        if self._target.mobile and idle_s > timing.GOVERNOR_S / 4 and run_us < 4e6 * timing.GOVERNOR_S:
            periods_us: list[float] = []
            while not timing.warm_enough(periods_us):
                periods_us.append(self._fastest_in_a_period(burst))
        if idle_s >= self._rested_s and run_us < timing.WARM_UP_S * 1e6:
            self._warm(burst)

    def _fastest_in_a_period(self, burst: Burst) -> float:
        until = time.perf_counter() + timing.GOVERNOR_S
        times_us = self._clock_us([burst])
        while time.perf_counter() < until:
            times_us += self._clock_us([burst] * self._at_once(times_us[-1] * burst.runs))
        return min(times_us)

    def _stage_times_us(self, at: int) -> dict[str, float]:
        runs: list[dict[str, float]] = []
        while not runs or (len(runs) < 3 and sum(runs[0].values()) < 1000):
            runs.append(defaultdict(float))
            for stage, time_us in self._profile(at):
                runs[-1][stage] += time_us
        return {stage: min(run[stage] for run in runs) for stage in runs[0]}
