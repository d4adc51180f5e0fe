"""Which of a problem's trials are checked in full and timed against each other."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tuner.db.records import Trial
from tuner.errors import Status
from tuner.kernels.core.limits import Limits
from tuner.sweep.searches import ProblemSearch, score_us

_CLOSE = 1.1  # screening's noise can hide a lead this small
_BUSY = 1.5  # a machine that was busy for a moment can hide one this large
_RUNNERS_UP = 3
_QUICK_US = 20_000  # a default this quick is timed again however far behind, since gains are quoted from it


class Shortlist(NamedTuple):
    """Finals that are short of time take all that are `needed`, and of the `others` as many as fit."""

    needed: list[Trial]
    others: list[Trial]  # the most useful first


def shortlist(search: ProblemSearch) -> Shortlist:
    """The finals need the best trial, the default, the last winner, and each placed method's best.

    The others are the best of each form that is not far behind, close runners-up, each method's and tile's
    best, what would win under other limits on error or workspace, and the other methods' defaults.
    """
    limits = search.limits

    def score(trial: Trial) -> float:
        return score_us(trial.outcome, search.target)

    def within(trials: Iterable[Trial], limits: Limits) -> list[Trial]:
        return [one for one in trials if one.status(limits) is Status.OK]

    timed = [sorted(own.timed(), key=score) for own in search.searches]
    passing = list(filter(None, (within(own, limits) for own in timed)))
    bests = sorted((own[0] for own in passing), key=score)
    best_us = score(bests[0]) if bests else 0.0
    defaults = [[one for one in own if one.is_default] for own in passing]
    quick = [[one for one in own if score(one) <= max(4 * best_us, _QUICK_US)] for own in defaults]
    needed = [
        *bests[:1],
        *(quick[0] if quick else ()),
        *(one for one in bests if one.method in search.placed),
    ]
    if winner := search.winner:
        needed.append(winner.trial)

    runners_up = (one for own in passing for one in own[: _RUNNERS_UP + 1] if score(one) <= _CLOSE * best_us)
    by_form = {(one.method, one.params.get("form")): one for own in passing for one in reversed(own)}
    rivals = (one for one in by_form.values() if score(one) <= _BUSY * best_us)
    others = [*sorted(rivals, key=score), *sorted(runners_up, key=score), *bests]
    for own in passing:
        others += {one.params.get("tile"): one for one in reversed(own)}.values()
    for own in timed:
        others += [*within(own, Limits())[:1], *within(own, Limits(fast_math=True))[:1]]
    others += [one for own in passing for one in _trade_offs(own)]
    others += [one for own in quick for one in own]
    # What an earlier round has checked costs little more to keep.
    needed += [one for one in others if one.uuid in search.finalists]
    first = {one.uuid: one for one in needed}
    return Shortlist(
        [*first.values()], [*{one.uuid: one for one in others if one.uuid not in first}.values()]
    )


def _trade_offs(ranked: Sequence[Trial]) -> list[Trial]:
    """Returns those with clearly less error or workspace than every faster one that is kept."""
    kept = list(ranked[:1])
    for trial in ranked[1:]:
        error, workspace = trial.outcome.error or 0.0, trial.workspace_bytes
        if all(3 * error < (k.outcome.error or 0.0) or 2 * workspace < k.workspace_bytes for k in kept):
            kept.append(trial)
    return kept
