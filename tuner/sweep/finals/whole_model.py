"""A model is timed whole once its steps are tuned, since steps that win alone can lose together.

Alone, a step finds its weights in the cache, and its launches cost the host nothing that another step needs.
Where launches are joined, steps also share their registers, so only the joined plans' times decide.
"""

import statistics
import time
import warnings
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, replace
from operator import itemgetter, truediv
from typing import NamedTuple

from tuner.compiler.choosing import APART, ModelProblems, choice_text, choose, for_models, winning_choice
from tuner.compiler.graph.builder import Graph
from tuner.compiler.lowering import LoweredStep, lowered_as
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import plan_model
from tuner.db.model_timing import Kept, ModelTiming, model_outline
from tuner.device.children.processes import DeviceProcesses
from tuner.device.joining import joined_launches, joins_launches
from tuner.device.measure.measurer import Measurer
from tuner.device.measure.timing import low
from tuner.errors import Fault, InputError, NotApplicable
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.problem import StepProblem
from tuner.kernels.problems.plans import current_plan
from tuner.kernels.problems.rivals import Rivals
from tuner.table.choice import Choice
from tuner.table.table import Table

_CLOSE = 1.3  # times the winner's time alone, within which the next method gets a try in the model
_CLEARLY = 0.97  # of its winner's time in the model, under which another choice takes a step
_BY_FAR = 0.85  # of a step's earlier time, under which a gain is likely to outlast joining
_MOST_ROUNDS_WON = 2 / 3  # the share in which a change must be the faster
_RUNS_TO_MIX = 80  # of a model, to try runners-up in it as well
LEAST_RUNS = 9  # of a model, however long they take
_SLOWEST_PER_S = 2e9  # operations, for a deadline

Choices = Mapping[StepProblem, Choice]


class _Rival(NamedTuple):
    model: ModelProblems
    choices: Choices

    @property
    def identity(self) -> tuple[object, ...]:
        return self.model.in_f32, *map(choice_text, self.choices.values())


class _Timed(NamedTuple):
    rival: _Rival
    clock_us: list[float]  # of a run, in each round
    steps_us: dict[StepProblem, float]  # within the model


@dataclass(frozen=True)
class WholeModel:
    """`before` and `after` are the device's tables on either side of the sweep."""

    name: str
    graph: Graph
    in_f32: Sequence[int]  # the steps that were tuned in that type instead of f16
    before: Table
    after: Table
    failed: Collection[tuple[StepProblem, str]]  # the choices that a trial has ruled out, as text
    allowed_s: float
    building_s: float | None  # that it may wait for kernels, if the sweep has a limit of time

    def time(self, processes: DeviceProcesses) -> ModelTiming | None:
        """Warns, and returns None, if it cannot be timed."""
        try:
            return _Contest(self, processes).hold()
        except (Fault, InputError, NotApplicable, TimeoutError) as error:
            warnings.warn(f"{self.name} was not timed as a whole: {error}", stacklevel=1)
            return None


class _Contest:
    def __init__(self, whole: WholeModel, processes: DeviceProcesses) -> None:
        self._whole, self._processes, self._target = whole, processes, whole.after.target
        self._ends = time.monotonic() + whole.allowed_s
        self._earlier, self._later = for_models(whole.before), for_models(whole.after)
        self._peak_bytes: dict[object, int] = {}  # by the identity of each rival that was timed

    def hold(self) -> ModelTiming:
        """A model that runs too long for more is only timed as it was and with its winners."""
        whole, steps = self._whole, final_steps(self._whole.graph, self._target)
        before = self._as_before(ModelProblems.as_timed(steps, self._earlier))
        model = ModelProblems(steps, self._target, whole.in_f32)
        winners = self._winners(model)
        run_s = sum(winners[model.of[step]].time_us or 0 for step in model.steps) / 1e6
        if _RUNS_TO_MIX * run_s < whole.allowed_s:
            timings = self._mixed(before, _Rival(model, winners))
        else:
            timings = [self._time([before, _Rival(model, winners)], share=1, by_step=False)]
        best, share = _fastest(timings)
        before_us = statistics.median(time_us for timed in timings for time_us in timed[0].clock_us)
        winners = self._winners(best.model)
        return ModelTiming(
            key=model.key,
            name=whole.name,
            limits=whole.after.limits,
            before_us=before_us,
            after_us=share * before_us,
            kept={
                problem.key: Kept(choice.method, choice.params, choice_text(winners[problem]))
                for problem, choice in best.choices.items()
                if choice_text(choice) != choice_text(winners[problem])
            },
            in_f32=best.model.in_f32,
            outline=model_outline(model.of.values()),
            peak_bytes=self._peak_bytes[best.identity],
        )

    def _mixed(self, before: _Rival, won: _Rival) -> list[list[_Timed]]:
        """The first rounds show how each choice does within the model, and the next ones try the best mix."""
        model, winners = won
        first = self._time([before, won, _Rival(model, {**winners, **self._runners_up(winners)})], share=0.5)
        mixed = _best_within(winners, first, _CLEARLY)
        paired_as_before = mixed | {
            problem: choice
            for problem, choice in before.choices.items()
            if problem in mixed and APART in (choice, mixed[problem])
        }
        last = [won, _Rival(model, mixed), _Rival(model, paired_as_before)]
        if joins_launches(self._processes.device):
            earlier = {problem: before.choices.get(problem, choice) for problem, choice in winners.items()}
            last.append(_Rival(model, _best_within(earlier, first, _BY_FAR)))
            return [self._time([before, *last], share=1, by_step=False)]
        if len({one.identity for one in last}) == 1:
            return [first]
        return [first, self._time([before, *last], share=1)]

    def _winners(self, model: ModelProblems) -> dict[StepProblem, Choice]:
        return {problem: winning_choice(step, model, self._later) for step, problem in model.of.items()}

    def _as_before(self, model: ModelProblems) -> _Rival:
        """A choice that this sweep has found wrong gives way to the winner."""
        choices, winners = {}, self._winners(model)
        for step, problem in model.of.items():
            choice = choose(step, model, self._earlier)
            failed = (problem, choice_text(choice)) in self._whole.failed
            choices[problem] = winners[problem] if failed else choice
        return _Rival(model, choices)

    def _runners_up(self, winners: Choices) -> dict[StepProblem, Choice]:
        return {
            problem: found[1]
            for problem in winners
            if len(found := self._whole.after.steps.get(problem, ())) > 1
            and (found[1].time_us or 0) < _CLOSE * (found[0].time_us or 0)
            and not found[1].stale
            and current_plan(problem, found[1].method, found[1].params, self._target)
        }

    def _time(self, rivals: Sequence[_Rival], share: float, *, by_step: bool = True) -> list[_Timed]:
        """Takes this share of the time that is left. Equal rivals are timed once, in their order.

        Unless their steps are timed too, their launches are joined where the device does that.
        """
        distinct = list({one.identity: one for one in rivals}.values())
        lowered = list(map(self._lowered, distinct))
        models = [plan_model(self._whole.graph, own, self._target) for own in lowered]
        self._peak_bytes |= {one.identity: own.peak_bytes for one, own in zip(distinct, models, strict=True)}
        plans = Rivals(models)
        del models  # the plans share equal weights, of which each model has its own copy
        self._build(plans.plans, self._whole.building_s)
        if not by_step:
            plans.plans = self._as_they_run(plans.plans)
        allowed_s = share * (self._ends - time.monotonic())
        expected_s = allowed_s / 50 + sum(plan.operations for plan in plans.plans) / _SLOWEST_PER_S
        found = self._processes.submit(max(expected_s, 0.5), Measurer.time_models, plans, allowed_s, by_step)
        timed = []
        for rival, steps, (clock_us, steps_us) in zip(distinct, lowered, found.result(), strict=True):
            times_us = defaultdict(list)
            for number, step in enumerate(steps if by_step else ()):
                times_us[step.problem].append(low([one[str(number)] for one in steps_us]))
            timed.append(_Timed(rival, clock_us, {k: statistics.fmean(v) for k, v in times_us.items()}))
        return timed

    def _build(self, plans: Sequence[Plan], patience_s: float | None) -> None:
        builds = [build for plan in plans for build in self._processes.build(plan)]
        if wait(builds, patience_s).not_done:
            raise TimeoutError("the time was too short to build all of its kernels")
        for build in builds:
            build.result()

    def _as_they_run(self, plans: Sequence[Plan]) -> list[Plan]:
        """The time that joining takes is not taken from that of the rounds."""
        started, found = time.monotonic(), []
        for plan in plans:
            launches = joined_launches(plan, self._processes.device)
            found.append(replace(plan, run=()) + launches if launches else plan)
            self._processes.build(found[-1])  # while the next one is joined
        self._build(found, None)
        self._ends += time.monotonic() - started
        return found

    def _lowered(self, rival: _Rival) -> list[LoweredStep]:
        return lowered_as(rival.model, self._target, lambda step: rival.choices[rival.model.of[step]])


def _fastest(timings: Sequence[Sequence[_Timed]]) -> tuple[_Rival, float]:
    """Returns the rival to keep, and its time over that of the first, which is how the model ran before.

    A machine's speed drifts, so only times of the same round are compared.
    """
    rivals, shares = {}, defaultdict[object, list[float]](list)
    for before, *others in timings:
        for rival, clock_us, _ in others:
            rivals[rival.identity] = rival
            shares[rival.identity] += map(truediv, clock_us, before.clock_us)
    faster = [
        (rival, statistics.median(shares[identity]))
        for identity, rival in rivals.items()
        if statistics.fmean(share < 1 for share in shares[identity]) >= _MOST_ROUNDS_WON
    ]
    return min(faster, key=itemgetter(1), default=(timings[0][0].rival, 1.0))


def _best_within(choices: Choices, timed: Sequence[_Timed], share: float) -> dict[StepProblem, Choice]:
    """Gives each step its fastest choice within the model, if that took under this share of its own time."""
    mixed = dict(choices)
    for problem, own in choices.items():
        tried = [(own_us[problem], rival.choices[problem]) for rival, _, own_us in timed if problem in own_us]
        if times_us := [time_us for time_us, choice in tried if choice_text(choice) == choice_text(own)]:
            least_us, best = min(tried, key=lambda pair: pair[0])
            mixed[problem] = best if least_us < share * min(times_us) else own
    return mixed
