"""A problem's finalists are checked on every element, with inputs that no trial saw, and timed in turn."""

import statistics
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from time import sleep

from tuner.db.records import Finalist, Trial
from tuner.device.measure.measurer import Measurer
from tuner.errors import Fault
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.problem import layer_of
from tuner.kernels.core.target import Target
from tuner.kernels.probes.peak_rates import highest_rate
from tuner.kernels.problems.plans import plan_of
from tuner.results.picking import SHORT_US
from tuner.sweep.finals.slowed import DRIFT
from tuner.sweep.trials import Trials, moving_s

_TIMING_S = 1.0  # for one problem's finalists, once each has had three rounds


class Finals:
    def __init__(self, trials: Trials) -> None:
        self._trials, self._processes = trials, trials.processes
        self._target, self._settings = trials.target, trials.settings
        self.seed = self._settings.seed + self._processes.references.seed_offset
        self._cooling = self._settings.cooldown_s > 0

    def hold(self, trials: Sequence[Trial], checked: Mapping[str, Outcome], until: float) -> list[Finalist]:
        """Trials in `checked`, by UUID, are only timed. Timing is cut short at `until`, a monotonic time."""
        plans = {one.uuid: plan_of(one.problem, one.method, one.params, self._target) for one in trials}
        builds = [self._processes.build(plans[trial.uuid]) for trial in trials]
        outcomes = {}
        for trial, own in zip(trials, builds, strict=True):
            try:
                for build in own:
                    build.result()
                outcomes[trial.uuid] = checked.get(trial.uuid) or self._verify(trial, plans[trial.uuid])
            except Fault as fault:
                outcomes[trial.uuid] = Outcome(status=fault.status, message=fault.message)
        self._trials.unmark()
        ran = [trial for trial in trials if outcomes[trial.uuid].ran]
        for trial, timed in zip(ran, self._time_when_cool(ran, plans, until), strict=True):
            found = outcomes[trial.uuid]
            verdict = found if timed.ran else timed
            outcomes[trial.uuid] = replace(
                timed,
                status=verdict.status,
                message=verdict.message,
                error=found.error,
                peak_error=found.peak_error,
            )
            if doubt := impossible_rate(trial, timed, self._target):
                warnings.warn(doubt, stacklevel=1)
        return [
            Finalist(one, outcomes[one.uuid], self._trials.host, self._processes.device.unit)
            for one in trials
        ]

    def _verify(self, trial: Trial, plan: Plan) -> Outcome:
        problem, answers = trial.problem, self._processes.references.whole(trial.problem, self.seed)
        self._trials.mark(trial)
        expected_s = (trial.outcome.time_us or 0.0) / 1e6 + moving_s(problem)
        return self._processes.submit(
            expected_s, Measurer.verify, answers, plan, self._settings.limits
        ).result()

    def _time_when_cool(
        self, trials: Sequence[Trial], plans: Mapping[str, Plan], until: float
    ) -> list[Outcome]:
        """Finalists that are slower than when screened mean a hot device: wait, and time them again."""
        outcomes, rest_s = self._time(trials, plans, until), self._settings.cooldown_s
        if self._cooling and _slowdown(trials, outcomes) > DRIFT and time.monotonic() + rest_s < until:
            sleep(rest_s)
            outcomes = min(outcomes, self._time(trials, plans, until), key=lambda own: _slowdown(trials, own))
            if (slowdown := _slowdown(trials, outcomes)) > DRIFT:
                self._cooling = False  # it does not help, so later problems do not wait
                warnings.warn(
                    f"the device is {slowdown:.0%} slower than earlier, even after a rest of {rest_s:g} s; "
                    "if it is hot, try a longer --cooldown, and if other programs use it, stop them",
                    stacklevel=1,
                )
        return outcomes

    def _time(self, trials: Sequence[Trial], plans: Mapping[str, Plan], until: float) -> list[Outcome]:
        """After a fault they are timed one by one, which finds the one to blame and needs less memory."""
        if not trials:
            return []
        expected_s = sum(trial.outcome.time_us or 0.0 for trial in trials) / 1e6 + moving_s(trials[0].problem)
        try:
            answers = self._processes.references.whole(trials[0].problem, self.seed)
            allowed_s = min(_TIMING_S, until - time.monotonic())
            return self._processes.submit(
                expected_s, Measurer.time_in_turn, answers, [plans[one.uuid] for one in trials], allowed_s
            ).result()
        except Fault as fault:
            if len(trials) == 1:
                return [Outcome(status=fault.status, message=fault.message)]
        return [self._time([trial], plans, until)[0] for trial in trials]


def impossible_rate(trial: Trial, outcome: Outcome, target: Target) -> str | None:
    """Returns a warning if the plan's operations cannot be done in the time measured, at any clock rate."""
    peak = highest_rate(target, (layer_of(trial.problem) or trial.problem).dtype)
    if not outcome.time_us or trial.operations / outcome.time_us * 1e6 <= peak:
        return None
    rate = trial.operations / outcome.time_us / 1e3
    return (
        f"{trial.method} on {trial.problem.describe()} ran at {rate:,.0f} GFLOP/s, "
        "more than this device can do; the driver may not be waiting for its kernels"
    )


def _slowdown(trials: Sequence[Trial], outcomes: Sequence[Outcome]) -> float:
    """Returns how much slower they are than when they were screened: 0.1 is a tenth."""
    ratios = [
        outcome.time_us / trial.outcome.time_us
        for trial, outcome in zip(trials, outcomes, strict=True)
        if trial.outcome.time_us
        and outcome.time_us
        and not trial.cropped
        and outcome.time_us > SHORT_US  # a shorter run says more about the host than about the device
    ]
    return statistics.median(ratios) - 1 if ratios else 0.0
