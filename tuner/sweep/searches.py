"""One problem's part of a sweep: a search for each method, and what they have found."""

import bisect
import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from operator import itemgetter

from tuner.db.records import Finalist, Past, Trial
from tuner.errors import NotApplicable, Status
from tuner.kernels.choosing.similarity import coordinates
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.problem import Problem, StepProblem, layer_of
from tuner.kernels.core.space import Params, key
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.kernels.problems.plans import current_params, methods_of, space_of
from tuner.results.picking import pick
from tuner.search import Search
from tuner.search.result import FormAndTile, kind_of
from tuner.sweep.retries import sort_out, worth_retrying
from tuner.sweep.settings import Settings

_DISPROVING = (Status.WRONG, Status.BUILD_ERROR, Status.CRASH, Status.TIMEOUT)
_MOST_ALIKE = 16


def score_us(outcome: Outcome, target: Target) -> float:
    """Returns the time that steers the search: on a GPU, what the device does.

    Several short launches cost the host more than they cost the device, and would lose the finals by the
    clock. So there the clock counts, and the device's time settles near ties.
    """
    clock_us = outcome.time_us or math.inf
    if target.kind == "cpu" or not outcome.device_us:
        return clock_us
    return outcome.device_us if len(outcome.stage_times_us) < 2 else 0.9 * clock_us + 0.1 * outcome.device_us


@dataclass(eq=False)
class MethodSearch:
    problem: Problem
    method: str
    target: Target
    settings: Settings
    warm_starts: Callable[[], Sequence[Params]]
    trials: list[Trial] = field(default_factory=list)
    retries: list[Params] = field(default_factory=list)  # failed earlier, perhaps by no fault of their own
    in_flight: int = 0
    unfit: int = 0  # proposals that were too large for the device or the workspace limit
    refused: bool = False  # a refusal of the whole method is stored
    closed: bool = False  # the method does not apply or is not wanted, or nothing is left to try
    best: Trial | None = None  # within the limits
    best_us: float = math.inf  # its score
    times_us: dict[FormAndTile, float] = field(default_factory=dict)  # the best score of each that is tried
    trials_at_last_gain: int = 0
    new_trials: int = 0  # in this sweep,
    spent_s: float = 0.0  # and the time that they took
    _by_plan: dict[str, Trial | None] = field(default_factory=dict)
    _rejected: set[str] = field(default_factory=set)

    @property
    def count(self) -> int:
        return len(self.trials) + self.in_flight

    @property
    def best_kind(self) -> FormAndTile:
        return kind_of(self.best.params if self.best else {})

    def owed(self) -> list[Params]:
        """Returns what is measured whatever the budget: the default, the problem's named tiles, and retries.

        The first guess under these limits is too, or a method swept strictly might never get to try tf32.
        """
        space = space_of(self.problem, self.method, self.target)
        by_tile = {start.get("tile"): start for start in reversed(space.starts)}
        wanted = [space.starts[0], *(by_tile[tile] for tile in self.problem.tiles if tile in by_tile)]
        wanted += space_of(self.problem, self.method, self.target, self.settings.limits).starts[:1]
        return self.untried([*self.starts, *wanted, *self.retries])

    @cached_property
    def starts(self) -> list[Params]:
        """Returns the parameters with which a step's model runs it so far, if they are of this method."""
        starts = self.problem.starts if isinstance(self.problem, StepProblem) else ()
        own = (params for method, params in starts if method == self.method)
        return list(
            filter(None, (current_params(self.problem, self.method, one, self.target) for one in own))
        )

    def untried(self, wanted: Sequence[Params]) -> list[Params]:
        tried = {key(trial.params) for trial in self.trials}
        return [params for identity, params in {key(p): p for p in wanted}.items() if identity not in tried]

    @cached_property
    def search(self) -> Search:
        """It is made on first use, since refilling it is the slow part of going on with a sweep."""
        seed = zlib.crc32(f"{self.settings.seed} {self.problem.describe()} {self.method}".encode())
        space = space_of(self.problem, self.method, self.target, self.settings.limits)
        search = Search(space, sampler=self.settings.sampler, seed=seed, warm_starts=self.warm_starts)
        for trial in self.trials:
            search.tell(trial.params, *self._score(trial))
        return search

    def done(self, cap: float) -> bool:
        return not self.in_flight and not self.has_room(cap)

    def has_room(self, cap: float) -> bool:
        """Says whether it may start another trial."""
        own_cap = self.problem.most_trials if isinstance(self.problem, StepProblem) else math.inf
        return not self.closed and self.count < min(cap, own_cap)

    def reserve(self, params: Params, plan_hash: str) -> bool:
        """Counts a configuration as in flight, unless other parameters gave the same plan."""
        if plan_hash in self._by_plan:
            if same := self._by_plan[plan_hash]:
                self.search.tell(params, *self._score(same))
            return False
        self._by_plan[plan_hash] = None
        self.times_us.setdefault(kind_of(params), math.inf)
        self.in_flight += 1
        return True

    def release(self, plan_hash: str) -> None:
        """Undoes `reserve`."""
        del self._by_plan[plan_hash]
        self.in_flight -= 1

    def record(self, trial: Trial) -> None:
        if not trial.params:
            self.refused = True
            return
        self.unfit += trial.outcome.status is Status.TOO_LARGE
        # A library says only as it is configured that a function does not take the problem.
        self.closed |= bool(trial.plan_hash) and trial.outcome.status is Status.NOT_APPLICABLE
        self.trials.append(trial)
        self._by_plan[trial.plan_hash] = trial
        time_us, stages = self._score(trial)
        kind = kind_of(trial.params)
        self.times_us[kind] = min(time_us or math.inf, self.times_us.get(kind, math.inf))
        if "search" in self.__dict__:
            self.search.tell(trial.params, time_us, stages)
        if time_us and time_us < self.best_us:
            if time_us < 0.98 * self.best_us:
                self.trials_at_last_gain = len(self.trials)
            self.best, self.best_us = trial, time_us

    def reject(self, uuids: set[str]) -> None:
        """Forgets the times of trials that failed the full check."""
        self._rejected |= uuids
        if self.best and self.best.uuid in uuids:
            self.__dict__.pop("search", None)
            scored = ((time_us, trial) for trial in self.trials if (time_us := self._score(trial)[0]))
            self.best_us, self.best = min(scored, key=lambda pair: pair[0], default=(math.inf, None))

    def timed(self) -> Iterator[Trial]:
        return (trial for trial in self.trials if trial.outcome.time_us and trial.uuid not in self._rejected)

    def _score(self, trial: Trial) -> tuple[float | None, dict[str, float]]:
        if trial.status(self.settings.limits) is not Status.OK or trial.uuid in self._rejected:
            return None, {}
        stages: dict[str, float] = Counter()  # type: ignore[assignment]
        for stage, time_us in trial.outcome.stage_times_us.items():
            stages[stage.partition(".")[0]] += time_us
        return score_us(trial.outcome, self.target), stages

    def refusal(self) -> NotApplicable | None:
        try:
            space_of(self.problem, self.method, self.target)
        except NotApplicable as refusal:
            return refusal
        return None


class ProblemSearch:
    """Goes on from what is stored. `searches` are in the order of the untuned guess."""

    def __init__(
        self,
        problem: Problem,
        target: Target,
        settings: Settings,
        past: Past,
        warm_starts: Callable[[Problem, str], Sequence[Params]],
    ) -> None:
        self.problem, self.target, self.limits = problem, target, settings.limits
        loaded = methods_of(problem, target)
        asked = settings.methods if layer_of(problem) else loaded
        # Of the last round. Those of a user's method that is not loaded pass into the next as they are.
        self.finalists = {one.trial.uuid: one for one in past.finalists if one.trial.method in loaded}
        self.not_loaded = [one for one in past.finalists if one.trial.uuid not in self.finalists]
        is_new = isinstance(problem, StepProblem) and problem.is_new
        self.earlier = () if is_new else past.finalists  # as an earlier sweep left them
        self.alike: list[tuple[float, ProblemSearch]] = []  # the nearest of the sweep, with their distances
        self.provisional = False  # that round was brief, and builders may have kept the host busy
        # A method that this sweep leaves out keeps its place in the finals.
        self.placed = {one.trial.method for one in (*past.finalists, *past.stale) if one.outcome.ran}
        self.placed |= {method for method, _ in problem.starts} if isinstance(problem, StepProblem) else set()
        self.searches = [
            MethodSearch(problem, method, target, settings, partial(warm_starts, problem, method))
            for method in loaded
            if method in asked or method in self.placed
        ]
        self.by_method = {search.method: search for search in self.searches}
        self.wanted = [search for search in self.searches if search.method in asked]
        failed = {
            uuid
            for uuid, attempts in past.failures.items()
            if not worth_retrying(attempts, forced=settings.retry_failed)
        }
        for search in self.searches:
            search.closed = search not in self.wanted
            search.reject(failed)
            kept, again = sort_out(past.trials[search.method], forced=settings.retry_failed)
            search.retries = [trial.params for trial in again]
            for trial in kept:
                search.record(trial)
        self.stale_round: Sequence[Finalist] = past.stale  # until a new round takes its place
        self.stale = list(self._stale_winners(past.stale))
        self.stale_left = len(self.stale)  # until they are measured, the stale round is the better table

    @property
    def best_us(self) -> float:
        """Returns the best score of the methods that are searched."""
        return min(search.best_us for search in self.wanted)

    @property
    def winner(self) -> Finalist | None:
        return pick(self.finalists.values(), self.limits, self.target)

    def owes_a_trial(self, search: MethodSearch, *, timed: bool) -> bool:
        """Under a time budget, a step's less likely methods wait until they promise more than others do."""
        optional = timed and isinstance(self.problem, StepProblem) and search.method in METHOD_NAMES
        likeliest = next((one for one in self.wanted if not one.closed), None)
        return not optional or search is likeliest or bool(search.starts or search.retries)

    def meet(self, other: "ProblemSearch") -> None:
        """Makes two convolutions known to each other."""
        if layer_of(self.problem) and layer_of(other.problem):
            distance = math.dist(coordinates(self.problem), coordinates(other.problem))
            for one, near in ((self, other), (other, self)):
                bisect.insort(one.alike, (distance, near), key=itemgetter(0))
                del one.alike[_MOST_ALIKE:]

    def corrected_round(self) -> list[Finalist]:
        """Returns the last round with the failure of any stale method that now fails every trial."""
        stale = {one.trial.method for one in self.stale_round if one.outcome.ran}
        failed = {
            own.method: Finalist(own.trials[-1], own.trials[-1].outcome)
            for own in self.searches
            if own.method in stale
            and own.trials
            and all(one.outcome.status in _DISPROVING for one in own.trials)
        }
        kept = [one for one in self.stale_round if one.trial.method not in failed]
        return [*self.finalists.values(), *self.not_loaded, *kept, *failed.values()] if failed else []

    def _stale_winners(self, stale: Sequence[Finalist]) -> Iterator[tuple[MethodSearch, Params]]:
        """Yields each method's best parameters for other kernels or another driver: the best guess now."""
        for search in self.searches:
            own = [one for one in stale if one.trial.method == search.method]
            best = (
                pick(own, limits, self.target) for limits in (self.limits, Limits(), Limits(fast_math=True))
            )
            today = (
                current_params(self.problem, search.method, one.trial.params, self.target)
                for one in best
                if one
            )
            yield from ((search, params) for params in search.untried(list(filter(None, today))))
