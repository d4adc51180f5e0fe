"""The way of one configuration: planned, built, screened and stored."""

import math
import time
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from tuner.db.records import Trial
from tuner.device.children.processes import DeviceProcesses
from tuner.device.measure.answers import Answers
from tuner.device.measure.measurer import Measurer
from tuner.errors import Fault, NotApplicable, Status
from tuner.kernels.core.limits import format_size
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.problem import Problem, layer_of
from tuner.kernels.core.space import Params
from tuner.kernels.methods.plans import code_hash
from tuner.kernels.problems.plans import current_params, current_plan, plan_of, space_of
from tuner.sweep.crop import crop
from tuner.sweep.machine_crashes import MACHINE_DOWN
from tuner.sweep.searches import MethodSearch
from tuner.sweep.settings import Settings
from tuner.sweep.store_protocol import SweepStore

_QUICKEST_S = 0.03  # a trial that needs no build takes about this long


@dataclass(eq=False)
class Candidate:
    """A configuration on its way. `plan` and `answers` are for the problem, or for a crop of it."""

    search: MethodSearch
    trial: Trial
    plan: Plan
    builds: list[Future[float]]
    answers: Future[Answers]
    scale: float  # from the crop's time to the problem's
    measured_from: float = 0.0

    @property
    def futures(self) -> list[Future[Any]]:
        return [*self.builds, self.answers]

    @property
    def built(self) -> bool:
        return all(future.done() for future in self.futures)


class Trials:
    def __init__(
        self, processes: DeviceProcesses, store: SweepStore, settings: Settings, host: str = ""
    ) -> None:
        self.processes, self.store, self.settings = processes, store, settings
        self.target, self.host = processes.device.target, host or processes.device.host
        self.stored = 0
        self._spent_s = self._longest_s = _QUICKEST_S

    @property
    def mean_s(self) -> float:
        """Returns what a trial adds to the sweep, leaving out the longest: the first waits for processes."""
        return max((self._spent_s - self._longest_s) / max(self.stored - 1, 1), _QUICKEST_S)

    def mark(self, trial: Trial) -> None:
        self.store.mark_running(self.target, trial, self.processes.boot())

    def unmark(self) -> None:
        self.store.clear_running(self.host, self.processes.device.unit)

    def refuse(self, search: MethodSearch, params: Params, refusal: NotApplicable) -> None:
        outcome = Outcome(status=refusal.status, message=f"{refusal.stage}: {refusal.reason}")
        self._keep(search, self.new(search.problem, search.method, params, outcome))

    def start(self, search: MethodSearch, params: Params) -> Candidate | None:
        """Starts the builds. None if the matter is settled without a device."""
        problem, method, limits = search.problem, search.method, self.settings.limits
        try:
            plan = plan_of(problem, method, params, self.target)
        except NotApplicable as refusal:
            self.refuse(search, params, refusal)
            return None
        if not limits.has_room(plan.workspace_bytes):
            # Not stored as a trial of these parameters, which a sweep with more room should measure.
            search.search.tell(params, None)
            search.unfit += 1
            if not search.trials and not search.refused:
                needs, limit = format_size(plan.workspace_bytes), format_size(limits.max_workspace or 0)
                reason = f"it needs {needs}; the limit is {limit}"
                self.refuse(search, {}, NotApplicable(method, "workspace", reason, Status.OVER_WORKSPACE))
            return None
        if not search.reserve(params, plan.digest):
            return None
        trial = self.new(problem, method, params, MACHINE_DOWN, plan)
        # A huge fused convolution is screened as a bare one. Its finalists have their formula.
        smaller = crop(layer, self.target) if (layer := layer_of(problem)) else None
        screened = smaller if smaller and smaller != layer else problem
        near = current_params(screened, method, params, self.target) if screened != problem else None
        cropped = current_plan(screened, method, near, self.target) if near else None
        plan, screened = (cropped, screened) if cropped else (plan, problem)
        answers = self.processes.references.sample(screened, self.settings.seed)
        trial, scale = replace(trial, cropped=screened != problem), problem.operations / screened.operations
        return Candidate(search, trial, plan, self.processes.build(plan), answers, scale)

    def measure(self, candidate: Candidate) -> Future[Outcome]:
        """Starts the screening of a candidate that is built."""
        candidate.measured_from = time.monotonic()
        try:
            for build in candidate.builds:
                build.result()
            answers = candidate.answers.result()
        except Fault as fault:
            failed = Future[Outcome]()
            failed.set_exception(fault)
            return failed
        self.mark(candidate.trial)
        best_us = candidate.search.best_us / candidate.scale
        problem = candidate.search.problem
        expected_s = moving_s(problem) + (slow_run_s(problem) if math.isinf(best_us) else best_us / 1e6)
        return self.processes.submit(
            expected_s, Measurer.screen, answers, candidate.plan, self.settings.limits, best_us
        )

    def finish(self, candidate: Candidate, measured: Future[Outcome]) -> None:
        """Waits for the screening, and stores the trial."""
        try:
            outcome = _scaled(measured.result(), candidate.scale)
        except Fault as fault:
            outcome = Outcome(status=fault.status, message=fault.message)
        search = candidate.search
        self._keep(search, replace(candidate.trial, outcome=outcome))
        building_s = (
            sum(one.result() for one in candidate.builds if not one.exception()) / self.processes.jobs
        )
        measuring_s = time.monotonic() - candidate.measured_from
        spent_s = max(building_s, measuring_s) if self.target.kind == "gpu" else building_s + measuring_s
        search.in_flight -= 1
        search.new_trials += 1
        search.spent_s += spent_s
        self._spent_s, self._longest_s = self._spent_s + spent_s, max(self._longest_s, spent_s)

    def new(
        self, problem: Problem, method: str, params: Params, outcome: Outcome, plan: Plan | None = None
    ) -> Trial:
        """Returns a trial on this device with today's kernels."""
        return Trial(
            problem=problem,
            method=method,
            params=params,
            outcome=outcome,
            plan_hash=plan.digest if plan else "",
            code_hash=code_hash(),
            workspace_bytes=plan.workspace_bytes if plan else 0,
            operations=plan.operations if plan else 0,
            is_default=bool(params) and params == space_of(problem, method, self.target).default,
            host=self.host,
            unit=self.processes.device.unit,
        )

    def _keep(self, search: MethodSearch, trial: Trial) -> None:
        self.store.add_trial(self.target, trial)
        self.stored += bool(trial.plan_hash)
        search.record(trial)


def slow_run_s(problem: Problem) -> float:
    """Guesses one run on a slow device, for deadlines when nothing has been measured."""
    return problem.operations / 2e9


def moving_s(problem: Problem) -> float:
    """Guesses the time to make the input and compare the output on a slow host, for deadlines."""
    return (problem.input_size + problem.output_size) / 1e8


def _scaled(outcome: Outcome, scale: float) -> Outcome:
    names = ("time_us", "spread_us", "device_us", "device_spread_us")
    times_us = {name: time_us * scale for name in names if (time_us := getattr(outcome, name)) is not None}
    stages_us = {stage: time_us * scale for stage, time_us in outcome.stage_times_us.items()}
    return replace(outcome, **times_us, stage_times_us=stages_us)
