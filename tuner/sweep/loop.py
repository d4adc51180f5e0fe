"""One device's sweep: propose, build, measure and store, until the trials or the time are spent."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple

from tuner.device.children.processes import DeviceProcesses
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.problem import Problem, StepProblem, layer_of
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import loaded_names
from tuner.kernels.probes.peak_rates import units
from tuner.kernels.problems.plans import methods_of, space_of
from tuner.search import warm_starts
from tuner.sweep.budget import next_searches
from tuner.sweep.finals.schedule import FinalsSchedule
from tuner.sweep.finals.whole_model import LEAST_RUNS
from tuner.sweep.peak_rates import update_peak_rates
from tuner.sweep.progress import Progress
from tuner.sweep.searches import MethodSearch, ProblemSearch
from tuner.sweep.settings import Settings
from tuner.sweep.store_protocol import SweepStore
from tuner.sweep.trials import Candidate, Trials

_TUNED = 4  # trials, before which a method's first configuration is no good start elsewhere
_LONG_HISTORY = 500  # stored trials of one problem
_GIVE_UP_AFTER = 40  # proposals that fit neither the device nor the workspace limit, with none that did
_REVIEW_S = 0.25  # a review looks at every problem, which is too slow for each trial
_PEAK_RATES_SHARE = 0.15  # of a time budget, at most
_MODEL_RUNS_SHARE = 0.3  # likewise
_LEEWAY = 0.04  # of a time budget: how early or late a sweep may end


class Proposal(NamedTuple):
    problem: ProblemSearch
    search: MethodSearch
    params: Params
    stale: bool = False  # they won with other kernels or another driver


class Sweep:
    def __init__(
        self,
        problems: Sequence[Problem],
        processes: DeviceProcesses,
        store: SweepStore,
        settings: Settings,
        host: str = "",
    ) -> None:
        self._problems, self._processes, self._store, self._settings = problems, processes, store, settings
        self._target = processes.device.target
        self._methods = loaded_names(self._target.library)
        self.searches: list[ProblemSearch] = []  # of the problems that are read so far
        self.trials = Trials(processes, store, settings, host)
        self.finals = FinalsSchedule(self.trials, self.searches)
        # The first pass: a queue for each problem's likeliest method, one for the next likeliest, and so on.
        self._owed: list[deque[Proposal]] = [deque() for _ in self._methods]
        self._pending: dict[Candidate, Proposal] = {}  # being built, or waiting to be measured
        self._chosen: list[tuple[ProblemSearch, MethodSearch]] = []  # to get the next trials
        self._winners: dict[str, dict[tuple[Target, Problem], Params]] = defaultdict(dict)
        self._out_of_time = False

    def run(
        self, deadline: float, *, latest: float = math.inf, interrupted: bool = False, peak_rates: bool = True
    ) -> Iterator[Progress]:
        """Works while it is iterated. `deadline` is on the monotonic clock.

        Until `latest`, it goes on past the deadline for a first trial.
        `interrupted` problems, which another device began, get their finals however short the time.
        Without `peak_rates`, measuring those is left to another device.
        """
        self._deadline, peak_rates = deadline, peak_rates and self._target.runs_ours
        self._lacks_peak_rates = peak_rates and not self._store.peak_rates(self._target)
        leeway_s = min(_LEEWAY * (self._settings.time_s or math.inf), 10.0)
        for target, problem, method, params in self._store.winners():
            if target.library == self._target.library:
                self._winners[method][target, problem] = params
        while True:
            before = self.trials.stored
            self._out_of_time = yield from self._search(latest)
            self._drop_pending(leeway_s / 2)
            while interrupted and len(self.searches) < len(self._problems):
                self._read_next_problem()
            grace_s = math.inf if interrupted else leeway_s
            for _ in self.finals.hold_closing(self._closing_at(), grace_s):
                yield self._progress("checking finalists")
            if peak_rates and time.monotonic() + self._peak_rates_s() < deadline + leeway_s:
                winners = filter(None, (search.winner for search in self.searches))
                update_peak_rates(self._processes, self._store, winners)
                peak_rates = self._lacks_peak_rates = False
            # Finals that took much less than expected leave time for more.
            more = self._out_of_time and self.trials.stored > before
            if not more or time.monotonic() > deadline - self._model_runs_s() - leeway_s:
                return

    def unfinished(self) -> list[Problem]:
        """Returns the problems on which more time would be spent."""
        owing = {proposal.problem for queue in self._owed for proposal in queue}
        cap, unread = self._settings.trial_cap, self._problems[len(self.searches) :]
        open_ = (one for one in self.searches if one in owing or not all(s.done(cap) for s in one.searches))
        return [*(search.problem for search in open_), *unread] if self._out_of_time else []

    def _search(self, latest: float) -> Generator[Progress, None, bool]:
        """Returns whether it was the time that ended it. It tries one configuration until `latest`."""
        gpu = self._target.kind == "gpu"
        stop_at = self._closing_at() - self._finals_s()
        review_at = 0.0
        while True:
            if time.monotonic() > stop_at and (self.trials.stored or time.monotonic() > latest):
                return True
            # On a CPU, builders would take the device's cores. So a whole batch is built, and then measured.
            if gpu or not self._pending:
                self._propose()
            if not self._pending:
                return False
            if candidate := self._next_built(alone=not gpu):
                measured = self.trials.measure(candidate)
                if gpu:
                    self._propose(leaving=1)  # while the device works
                self._store_trial(candidate, measured)
            if time.monotonic() > review_at or not self._pending:
                if gpu or not self._pending:
                    self.finals.hold_early(stop_at)
                stop_at = self._closing_at() - self._finals_s()
                yield self._progress("searching")
                review_at = time.monotonic() + _REVIEW_S

    def _propose(self, leaving: int = 0) -> None:
        """Starts on new configurations until every builder has some waiting, besides those `leaving`."""
        jobs = self._processes.jobs
        while len(self._pending) - leaving < jobs + max(2, jobs // 2) and (proposal := self._next_proposal()):
            if candidate := self.trials.start(proposal.search, proposal.params):
                self._pending[candidate] = proposal
            else:
                proposal.problem.stale_left -= proposal.stale
            if time.monotonic() > self._deadline and self._pending:
                return

    def _next_proposal(self) -> Proposal | None:
        """Every problem's likeliest method comes first, so that even a short sweep gives each a winner."""
        while not self._owed[0] and len(self.searches) < len(self._problems):
            if self._read_next_problem() > _LONG_HISTORY and (searched := self._searched()):
                return searched  # so that the device need not wait until all are read
        if (queue := next(filter(None, self._owed), None)) is None:
            return self._searched()
        proposal = queue.popleft()
        if self._settings.trial_cap > 1 and not proposal.search.closed:
            proposal.search.search.claim(proposal.params)
        return proposal

    def _searched(self) -> Proposal | None:
        cap, timed = self._settings.trial_cap, self._settings.time_s is not None
        while True:
            self._chosen = self._chosen or next_searches(
                self.searches, cap, timed=timed, jobs=self._processes.jobs
            )
            if not self._chosen:
                return None
            problem, search = self._chosen.pop(0)
            if not search.has_room(cap):  # it has had another trial since it was chosen
                continue
            if (search.best or search.unfit < _GIVE_UP_AFTER) and (params := search.search.ask()):
                return Proposal(problem, search, params)
            search.closed = True

    def _read_next_problem(self) -> int:
        """Returns how many stored trials it read."""
        problem = self._problems[len(self.searches)]
        past = self._store.past(self._target, problem, methods_of(problem, self._target))
        found = ProblemSearch(problem, self._target, self._settings, past, self._warm_starts)
        for other in self.searches if isinstance(problem, StepProblem) else ():
            found.meet(other)
        self.searches.append(found)
        self._owed[0] += [Proposal(found, search, params, stale=True) for search, params in found.stale]
        for search in (one for one in found.searches if one not in found.wanted):
            self._owed[0] += [Proposal(found, search, params) for params in search.untried(search.starts)]
        for queue, search in zip(self._owed, found.wanted, strict=False):
            if refusal := search.refusal():
                search.closed = True
                if not search.refused:
                    self.trials.refuse(search, {}, refusal)
            elif found.owes_a_trial(search, timed=self._settings.time_s is not None):
                queue += [Proposal(found, search, params) for params in search.owed()]
        return sum(map(len, past.trials.values()))

    def _warm_starts(self, problem: Problem, method: str) -> list[Params]:
        known = (
            (target, other, params)
            for (target, other), params in self._winners[method].items()
            if bool(layer_of(other)) == bool(layer_of(problem))  # a user's method may be named like a step's
        )
        # Two methods can share a space, as gemm and implicit-gemm do on a 1x1 problem.
        space = space_of(problem, method, self._target)
        own = (
            winners.get((self._target, problem)) for name, winners in self._winners.items() if name != method
        )
        shared = [params for params in own if params and not space.violation(params)]
        return shared + warm_starts(problem, self._target, known)

    def _next_built(self, *, alone: bool) -> Candidate | None:
        """Returns None after a short wait. If it must be measured `alone`, all other builds have ended."""
        building = [
            future for candidate in self._pending for future in candidate.futures if not future.done()
        ]
        built = next((candidate for candidate in self._pending if candidate.built), None)
        if built and not (alone and building):
            return built
        wait(building, _REVIEW_S, FIRST_COMPLETED)
        return None

    def _store_trial(self, candidate: Candidate, measured: Future[Outcome]) -> None:
        self.trials.finish(candidate, measured)
        problem, search, _, stale = self._pending.pop(candidate)
        problem.stale_left -= stale
        if search.best:
            self.finals.prepare(problem)
            if len(search.trials) >= _TUNED or search.best is not search.trials[0]:
                self._winners[search.method][self._target, search.problem] = search.best.params

    def _drop_pending(self, patience_s: float) -> None:
        """A busy host slows launches. What was being built is owed again, should the search go on."""
        self._processes.stop_background(patience_s)
        for candidate, proposal in reversed(self._pending.items()):
            proposal.search.release(candidate.trial.plan_hash)
            self._owed[0].appendleft(proposal)
        self._pending = {}

    def _finals_s(self) -> float:
        budget_s = self._settings.time_s or math.inf
        return self.finals.reserve_s(budget_s, self._deadline - time.monotonic() + _LEEWAY * budget_s)

    def _peak_rates_s(self) -> float:
        """Guesses the time to measure peak rates. The first time, each kernel is built, as for a trial."""
        return 0.7 + (len(units(self._target)) + 2) * self.trials.mean_s * self._lacks_peak_rates

    def _closing_at(self) -> float:
        """Returns when the closing finals must end. A short budget leaves peak rates to a later sweep."""
        affordable = self._peak_rates_s() < _PEAK_RATES_SHARE * (self._settings.time_s or math.inf)
        peak_rates_s = self._peak_rates_s() * (affordable and self._lacks_peak_rates)
        return self._deadline - self._model_runs_s() - peak_rates_s

    def _model_runs_s(self) -> float:
        """Returns the time to leave for the runs of the models whose steps these are."""
        steps = (one for one in self.searches if isinstance(one.problem, StepProblem))
        run_s = sum(one.problem.count * one.best_us for one in steps if one.best_us < math.inf) / 1e6
        return min(LEAST_RUNS * run_s, _MODEL_RUNS_SHARE * (self._settings.time_s or 0))

    def _first_pass_s(self, finals_s: float) -> float:
        """Returns the budget that trying every method once on every problem needs, while some is owed."""
        owed = sum(map(len, self._owed))
        if not owed or self._out_of_time or not self._settings.time_s or not self.searches:
            return 0.0
        unread = len(self._problems) / len(self.searches) - 1  # problems, for each one that is read
        trials = owed + len(self._pending) + unread * (owed + len(self._pending) + self.trials.stored)
        lacking_s = time.monotonic() + trials * self.trials.mean_s + finals_s - self._closing_at()
        return self._settings.time_s + lacking_s

    def _progress(self, doing: str) -> Progress:
        cap = self._settings.trial_cap
        searches = (search for problem in self.searches for search in problem.searches if not search.closed)
        to_do = sum(max(0, cap - len(search.trials)) for search in searches)
        to_do += self._settings.trials_of(len(self._problems) - len(self.searches))
        finals_s = self._finals_s()
        return Progress(
            doing,
            self.trials.stored,
            to_do,
            finals_s,
            self._deadline - time.monotonic(),
            self._first_pass_s(finals_s),
        )
