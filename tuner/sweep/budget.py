"""Which search gets the next trial."""

import heapq
import math
from collections.abc import Sequence

from tuner.sweep.searches import MethodSearch, ProblemSearch

_HOPELESS = 0.01  # chance of winning
_BUILD_S = 0.4  # about what a build takes on a desktop
_IN_FLIGHT = 4  # a search learns nothing from trials that are still being built
_PROBLEMS_PER_CHOICE = 80  # a ranking chooses one more search for every so many problems
_HALF_TRUST = 12  # doublings between two problems, at which a ratio of times counts half


def chance(method_us: float, problem_us: float, trials: int) -> float:
    """Returns the chance that a method ends up the problem's best. Later trials close less of a gap."""
    if math.isinf(method_us):
        return 1.0 if math.isinf(problem_us) else 0.3 / (1 + trials) ** 2
    reach = 0.9 / (1 + trials) ** 0.4
    return math.exp(-((math.log(method_us / problem_us) / reach) ** 2))


def likely_gain(trials: int, since_gain: int) -> float:
    """Returns the share of its time that a search's next trial may save."""
    return float((trials + 3) ** -1.5 / (1 + since_gain / 20))


def guessed_us(problem: ProblemSearch, search: MethodSearch) -> float:
    """Guesses the time of a form and tile that is untried here, and was this method's best on a similar step.

    The guess goes by how it did there against the form that leads here.
    """
    if not problem.alike:
        return math.inf
    leader = min(problem.wanted, key=lambda one: one.best_us)
    for distance, other in problem.alike if leader.best else ():
        theirs, rival = other.by_method.get(search.method), other.by_method.get(leader.method)
        if not (rival and theirs and theirs.best) or theirs.best_kind in search.times_us:
            continue
        if (rival_us := rival.times_us.get(leader.best_kind, math.inf)) < math.inf:
            trust = 1 / (1 + distance / _HALF_TRUST)
            return float(leader.best_us * (theirs.best_us / rival_us) ** trust)
    return math.inf


def next_searches(
    problems: Sequence[ProblemSearch], cap: float, *, timed: bool, jobs: int
) -> list[tuple[ProblemSearch, MethodSearch]]:
    """Without a time budget, all searches advance together. With one, the best gain per second goes first.

    Ranking hundreds of problems takes as long as a trial, so several searches then get a trial each.
    """
    ranks = {}
    for problem in problems:
        problem_us = problem.best_us
        for search in problem.wanted:
            if not search.has_room(cap):
                continue
            rank = float(-search.count)
            if timed:
                done = len(search.trials)
                method_us = min(search.best_us, guessed_us(problem, search))
                odds = chance(max(method_us, problem_us), problem_us, done)
                # With a cap too, the user has asked for that many trials if there is time.
                if odds < _HOPELESS and math.isinf(cap):
                    continue
                gain = odds * likely_gain(search.count, done - search.trials_at_last_gain)
                if method_us < problem_us:
                    gain += (1 - method_us / problem_us) / max(search.count, 1)
                cost_s = (2 * _BUILD_S / jobs + search.spent_s) / (2 + search.new_trials)
                stake_us = problem.problem.count * (1.0 if math.isinf(problem_us) else problem_us)
                rank = stake_us * gain / cost_s / (1 + max(0, search.in_flight - _IN_FLIGHT))
            ranks[problem, search] = rank
    return heapq.nlargest(1 + len(problems) // _PROBLEMS_PER_CHOICE, ranks, key=ranks.__getitem__)
