"""Builds, checks and times plans. It lives in a child process, which a bad kernel may kill."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace

import pyopencl as cl

from tuner.device import timing
from tuner.device.checker import Checker
from tuner.device.executor import Executor, LoadedPlan
from tuner.device.listing import Listed
from tuner.device.platforms import devices
from tuner.kernels.errors import DeviceError, Fault
from tuner.kernels.layer import Layer
from tuner.kernels.limits import Limits
from tuner.kernels.methods import make_plan, make_space
from tuner.kernels.outcome import Outcome, Status
from tuner.kernels.plan import Buffer, Plan, Program

_SELF_TEST = Layer(5, 7, 3, 4, (3, 3), padding=(1, 1, 1, 1), bias=True)
_KEPT_LAYERS = 300


class Bench:
    def __init__(self) -> None:
        self._checkers: dict[tuple[Layer, int, bool], Checker] = {}  # the one used longest ago first
        self._busy_until = -math.inf
        self._launch_us = math.inf  # the least that the host has taken to queue a launch
        self._host_bound = False  # in the last sample, the device waited for the host

    def devices(self) -> list[Listed]:
        return list(devices())

    def open(self, device: Listed) -> None:
        found = {(one.target.identity, one.unit): handle for one, handle in devices().items()}
        if (device.target.identity, device.unit) not in found:
            raise DeviceError(f"the device {device.target.name} is gone")
        self._executor = Executor.open(found[device.target.identity, device.unit], guarded=True)

    def self_test(self) -> None:
        target = self._executor.target
        plan = make_plan(_SELF_TEST, "direct", make_space(_SELF_TEST, "direct", target).default or {}, target)
        error, peak_error = Checker(self._executor, _SELF_TEST, 0, whole=True).check(plan)
        if not Limits().accurate(_SELF_TEST.dtype, error, peak_error):
            raise Fault(Status.WRONG, f"a small convolution came out with an error of {error:.1e}")

    def build(self, program: Program) -> None:
        """Leaves the binary in the program cache, for the process that measures."""
        self._executor.build(program)
        self._executor.build.cache_clear()

    def prepare(self, layer: Layer, seed: int, whole: bool) -> None:
        """Makes the operands and the reference, which no kernel's deadline should have to cover."""
        self._checker(layer, seed, whole)

    def screen(self, layer: Layer, seed: int, plan: Plan, limits: Limits, best_us: float) -> Outcome:
        """Checks a sample of the output, and times the plan as long as it may yet beat `best_us`."""
        checker = self._checker(layer, seed, False)
        loaded = checker.load(plan)
        checker.poison(loaded)
        self._executor.queue.finish()
        run_us = self._clock_us(loaded, 1)
        outcome = _judge(layer, *checker.errors(loaded), limits)
        if outcome.status is Status.WRONG:
            return outcome
        samples = [run_us]
        if run_us < 2 * best_us + 20_000:  # else even a first run's overheads cannot explain it
            self._warm_up(loaded, run_us)
            if run_us < 20_000:
                run_us = self._clock_us(loaded, 8 if run_us < 300 else 1)
            runs = timing.runs_per_sample(run_us, len(plan.run), 700)
            started, samples = time.perf_counter(), [self._clock_us(loaded, runs)]
            while not timing.screened_enough(samples, time.perf_counter() - started, best_us):
                samples.append(self._clock_us(loaded, runs))
            held_up = self._host_bound and self._executor.target.kind == "gpu"
            if held_up or len(plan.run) > 1:
                outcome = replace(outcome, stage_times_us=self._stage_times_us(loaded))
            if held_up:
                # The builders slow the host, and so every launch. Events show what a quiet host would get.
                quiet_us = max(len(plan.run) * self._launch_us, sum(outcome.stage_times_us.values()))
                samples = [min(sample, quiet_us) for sample in samples]
        self._busy_until = time.perf_counter()
        return replace(outcome, time_us=statistics.median(samples), spread_us=timing.spread(samples))

    def verify(self, layer: Layer, seed: int, plan: Plan, limits: Limits) -> Outcome:
        """Checks every element of a second run, so that state left by the first counts too."""
        checker = self._checker(layer, seed, True)
        loaded = checker.load(plan)
        for _ in range(2):
            checker.poison(loaded)
            loaded.repeat(1)
        return _judge(layer, *checker.errors(loaded), limits)

    def race(self, layer: Layer, seed: int, plans: Sequence[Plan]) -> list[Outcome]:
        """Times the plans in interleaved rounds. They share workspace, so that many fit."""
        memory = dict(self._checker(layer, seed, True).memory)
        scratch = [buffer for plan in plans for buffer in plan.buffers if buffer.role == "workspace"]
        largest: dict[str, Buffer] = {b.name: b for b in sorted(scratch, key=lambda b: b.size_bytes)}
        memory |= {name: self._executor.allocate(buffer) for name, buffer in largest.items()}
        loaded = [self._executor.load(plan, memory) for plan in plans]
        first_us = [self._clock_us(one, 1) for one in loaded]
        self._busy_until = -math.inf
        self._warm_up(loaded[first_us.index(min(first_us))], min(first_us))
        runs = [
            timing.runs_per_sample(self._clock_us(one, 8), len(one.plan.run), 2000) if us < 2000 else 1
            for one, us in zip(loaded, first_us, strict=True)
        ]
        samples: list[list[float]] = [[] for _ in plans]
        started = time.perf_counter()
        while not samples[0] or not timing.rounds_enough(samples, time.perf_counter() - started):
            best_us = min(map(min, samples)) if samples[0] else math.inf
            for one, count, us, own in zip(loaded, runs, first_us, samples, strict=True):
                if len(own) >= (1 if us > 100_000 else 3) and min(own) > 2 * best_us:
                    continue
                if us < 5000:
                    one.repeat(1)  # brings its weights back into the cache
                own.append(self._clock_us(one, count))
        return [
            Outcome(
                status=Status.OK,
                time_us=statistics.median(own),
                spread_us=timing.spread(own),
                stage_times_us=self._stage_times_us(one),
            )
            for one, own in zip(loaded, samples, strict=True)
        ]

    def _checker(self, layer: Layer, seed: int, whole: bool) -> Checker:
        """Layers stay loaded while they take a small part of the device's memory."""
        key = (layer, seed, whole)
        checker = self._checkers.pop(key, None)
        if checker is None:
            room = self._executor.target.global_memory_bytes // 16 - Checker.size_bytes(layer)
            for old in reversed(list(self._checkers)):
                room -= Checker.size_bytes(old[0])
                if room < 0:
                    del self._checkers[old]
            for old in list(self._checkers)[:-_KEPT_LAYERS]:
                del self._checkers[old]
            checker = Checker(self._executor, layer, seed, whole=whole)
        self._checkers[key] = checker
        return checker

    def _clock_us(self, loaded: LoadedPlan, runs: int) -> float:
        run_us, queueing_us = loaded.repeat(runs)
        self._host_bound = queueing_us > 0.9 * run_us
        if runs >= 16:
            self._launch_us = min(self._launch_us, queueing_us / len(loaded.plan.run))
        return run_us

    def _warm_up(self, loaded: LoadedPlan, run_us: float) -> None:
        """An idle device has lowered its clock."""
        now = time.perf_counter()
        if now - self._busy_until > 0.5 and run_us < timing.WARM_UP_S * 1e6:
            while time.perf_counter() < now + timing.WARM_UP_S:
                loaded.repeat(timing.runs_per_sample(run_us, len(loaded.plan.run), 5000))

    def _stage_times_us(self, loaded: LoadedPlan) -> dict[str, float]:
        """From events, which need a queue of their own since they slow every launch."""
        if not hasattr(self, "_profiling"):
            profile = cl.command_queue_properties.PROFILING_ENABLE
            self._profiling = cl.CommandQueue(self._executor.context, properties=profile)
        runs = [loaded.profile(self._profiling)]
        while len(runs) < 3 and sum(runs[0].values()) < 1000:
            runs.append(loaded.profile(self._profiling))
        return {stage: min(run[stage] for run in runs) for stage in runs[0]}


def _judge(layer: Layer, error: float, peak_error: float, limits: Limits) -> Outcome:
    """Rounding explains an error that is spread out and within five fast-math limits. Any other is wrong."""
    outcome = Outcome(status=Status.OK, error=error, peak_error=peak_error)
    if limits.accurate(layer.dtype, error, peak_error):
        return outcome
    plausible = Limits(fast_math=True).accurate(layer.dtype, error / 5, peak_error / 5)
    plausible &= peak_error <= 20 * error
    message = (
        f"error {error:.1e}, worst element {peak_error:.1e}; the limit is {limits.error_limit(layer.dtype):g}"
    )
    if math.isinf(error):
        message = "some output is unwritten, infinite or NaN"
    return replace(outcome, status=Status.INACCURATE if plausible else Status.WRONG, message=message)
