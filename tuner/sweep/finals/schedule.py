"""When each problem's finals are held, and how many finalists there is time for."""

import math
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from tuner.db.records import Finalist, Trial
from tuner.errors import Fault, Status
from tuner.results.picking import judge
from tuner.sweep.finals.rounds import Finals
from tuner.sweep.finals.shortlist import Shortlist, shortlist
from tuner.sweep.finals.slowed import with_good_times
from tuner.sweep.searches import ProblemSearch, score_us
from tuner.sweep.trials import Trials

_CLOSING_SHARE = 0.09  # of a time budget, for finalists that are not needed
_EARLY_END_S = 8.0  # for those of a sweep that ends before its budget, if its share is less
_FIRST_AFTER_S = 5.0  # a sweep that is shorter has its closing finals alone
_FIRST_SHARE, _LATER_SHARE = 0.3, 0.02  # of the time so far, for problems' first winners and for better ones
_CLEARLY_BETTER = 0.9


class Cost(NamedTuple):
    """Holds the seconds that a problem's finals are expected to take."""

    least_s: float  # zero if they can be left out
    full_s: float


class FinalsSchedule:
    """Early finals are small, and let a sweep that is stopped leave a table. The closing ones are in full."""

    def __init__(self, trials: Trials, problems: Sequence[ProblemSearch]) -> None:
        self._problems, self._store, self._target = problems, trials.store, trials.target
        self._references, self._finals = trials.processes.references, Finals(trials)
        self._on_own_cores = self._target.kind != "gpu" and not trials.processes.device.remote
        self._shortlists: dict[ProblemSearch, tuple[int, Shortlist]] = {}  # each with its number of trials
        self._closed_at: dict[ProblemSearch, int] = {}  # the number of trials at its closing finals
        self._started = time.monotonic()
        self._guessed_s = self._taken_s = 0.2  # summed over the finals so far, to correct later guesses
        self._warned = False  # that the device is slowed
        self.spent_s = 0.0

    def prepare(self, search: ProblemSearch) -> None:
        """Starts on the problem's reference, unless that would take the cores of the device being timed."""
        if not self._on_own_cores:
            self._references.prepare(search.problem, self._finals.seed)

    def reserve_s(self, budget_s: float, left_s: float) -> float:
        """Returns the time to set aside for the closing finals. One too large for `left_s` gets none."""
        costs = [cost for cost in map(self._cost, self._problems) if cost.least_s < left_s]
        least_s, full_s = sum(cost.least_s for cost in costs), sum(cost.full_s for cost in costs)
        return max(least_s, min(full_s, _CLOSING_SHARE * budget_s))

    def hold_early(self, until: float) -> None:
        """Holds the finals of problems with no winner yet, or a clearly better trial, within their share."""
        began = time.monotonic()
        if began < self._started + _FIRST_AFTER_S:
            return
        for search in self._problems:
            now, winner = time.monotonic(), search.winner
            final_us = score_us(winner.trial.outcome, self._target) if winner else math.inf
            allowed_s = (_LATER_SHARE if winner else _FIRST_SHARE) * (now - self._started) - self.spent_s
            if allowed_s <= 0 or not search.best_us < _CLEARLY_BETTER * final_us:
                continue
            least_s = self._cost(search).least_s
            if 0 < least_s < until - now and not self._references.at_work(search.problem, self._finals.seed):
                self._hold(search, now, with_others=False)
                search.provisional = True
                if self._target.kind == "gpu":  # its builders would run out of work
                    return

    def hold_closing(self, until: float, grace_s: float) -> Iterator[None]:
        """Yields before each problem. Those without a winner come first, and get `grace_s` past `until`."""
        for search in self._problems:
            if not search.stale_left and (corrected := search.corrected_round()):
                self._store.set_finalists(self._target, search.problem, corrected)
        costs = {search: cost for search in self._problems if (cost := self._cost(search)).full_s}
        least_s, full_s = (sum(cost[at] for cost in costs.values()) for at in (0, 1))
        if until < math.inf:  # a search that has ended early leaves its time to the user
            now = time.monotonic()
            spare_s = max(least_s, _CLOSING_SHARE * (now - self._started), _EARLY_END_S)
            until, grace_s = min(until, now + spare_s), grace_s + max(until - now - spare_s, 0)
        order = sorted(costs, key=lambda one: (bool(one.winner), not costs[one].least_s, costs[one].least_s))
        for search in order:
            yield
            now, cost = time.monotonic(), costs[search]
            # Each problem gets the same share of what it could use beyond its least.
            share = min(max(until - now - least_s, 0) / max(full_s - least_s, 1e-9), 1)
            least_s, full_s = least_s - cost.least_s, full_s - cost.full_s
            own_s = cost.least_s + share * (cost.full_s - cost.least_s)
            needed_s = self._least_s(search)
            affordable = share == 1 or needed_s <= own_s
            in_time = now + needed_s < until + grace_s if cost.least_s else affordable
            if in_time or not any(one.winner for one in self._problems):
                self._hold(search, until - full_s if share == 1 else now + own_s, with_others=True)
                search.provisional, self._closed_at[search] = False, _trial_count(search)

    def _hold(self, search: ProblemSearch, until: float, *, with_others: bool) -> None:
        """Goes on until no finalist fails, so that a wrong one gives way to the next best."""
        started, failed = time.monotonic(), True
        reference_s = self._references.expected_s(search.problem, self._finals.seed)
        while failed:
            listed = self._shortlist(search)
            trials, room_s = list(listed.needed), until - time.monotonic() - reference_s
            for trial in listed.others if with_others else ():
                if not trials or self._expected_s(search, [*trials, trial]) < room_s:
                    trials.append(trial)
            if not trials:
                break
            self._await_reference(search)
            guessed_s, began = _guess_s(search, trials), time.monotonic()
            checked = {uuid: one.outcome for uuid, one in search.finalists.items() if one.outcome.ran}
            finalists = self._unless_slowed(search, self._finals.hold(trials, checked, until))
            self._guessed_s += guessed_s
            self._taken_s += time.monotonic() - began
            self._store.set_finalists(self._target, search.problem, [*finalists, *search.not_loaded])
            for name in {one.trial.method for one in search.not_loaded}:
                warnings.warn(f"{name} keeps its earlier times, since its file was not named", stacklevel=1)
            search.finalists, search.stale_round = {one.trial.uuid: one for one in finalists}, ()
            rejected = {one.trial.uuid for one in finalists if _failed(one, search)}
            for own in search.searches:
                own.reject(rejected)
            self._shortlists.pop(search)
            failed, reference_s = bool(rejected), 0.0
        self.spent_s += time.monotonic() - started

    def _unless_slowed(self, search: ProblemSearch, timed: list[Finalist]) -> list[Finalist]:
        """Only an earlier sweep's times are kept. This one's early finals give way to its closing ones."""
        finalists = with_good_times(timed, search.earlier)
        if finalists != timed and not self._warned:
            self._warned = True
            warnings.warn(
                "some finalists are slower than in an earlier sweep, and keep their earlier times; "
                "`tuner check --update` times them beside the new ones, once the machine is quiet",
                stacklevel=1,
            )
        return finalists

    def _await_reference(self, search: ProblemSearch) -> None:
        with suppress(Fault):  # each finalist meets it again, and stores it
            self._references.whole(search.problem, self._finals.seed)

    def _shortlist(self, search: ProblemSearch) -> Shortlist:
        count = _trial_count(search)
        if search not in self._shortlists or self._shortlists[search][0] != count:
            self._shortlists[search] = count, shortlist(search)
        return self._shortlists[search][1]

    def _cost(self, search: ProblemSearch) -> Cost:
        if search.stale_left or self._closed_at.get(search) == _trial_count(search):
            return Cost(0, 0)
        needed, others = self._shortlist(search)
        timed = {uuid for uuid, one in search.finalists.items() if one.outcome.ran}
        if not search.provisional and all(trial.uuid in timed for trial in (*needed, *others)):
            return Cost(0, 0)
        least_s = self._least_s(search)
        full_s = least_s + self._expected_s(search, needed + others) - self._expected_s(search, needed)
        return Cost(0 if needed and all(trial.uuid in timed for trial in needed) else least_s, full_s)

    def _least_s(self, search: ProblemSearch) -> float:
        reference_s = self._references.expected_s(search.problem, self._finals.seed)
        return reference_s + self._expected_s(search, self._shortlist(search).needed)

    def _expected_s(self, search: ProblemSearch, trials: Sequence[Trial]) -> float:
        return _guess_s(search, trials) * self._taken_s / self._guessed_s


def _guess_s(search: ProblemSearch, trials: Sequence[Trial]) -> float:
    """Each trial is loaded, run twice and compared, unless that is done. Then come the rounds."""
    problem, total_s = search.problem, 0.005
    for trial in trials:
        run_s = (trial.outcome.time_us or 0.0) / 1e6
        if trial.uuid not in search.finalists:
            total_s += 0.008 + 2 * run_s + problem.output_size / 5e8
        total_s += 0.02 + 5 * run_s + min(5 * run_s, 1 / len(trials))
    return total_s + (0 if search.finalists else problem.input_size / 3e8)


def _failed(finalist: Finalist, search: ProblemSearch) -> bool:
    """Returns whether it did not run, or turned out less accurate than its sample was."""
    passed = finalist.trial.status(search.limits) is Status.OK
    return not finalist.outcome.ran or (passed and judge(finalist, search.limits) is not Status.OK)


def _trial_count(search: ProblemSearch) -> int:
    return sum(len(own.trials) for own in search.searches)
