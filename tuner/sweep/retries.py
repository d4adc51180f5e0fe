"""Which failures a later sweep tries again: those that the machine may have caused."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tuner.db.records import Trial
from tuner.errors import Status
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.space import key

MOST_ATTEMPTS = 3

# A full disk, a lack of memory, a kill or another program's fault can cause these.
_BY_CHANCE = (Status.BUILD_TIMEOUT, Status.OUT_OF_MEMORY, Status.CONTEXT_LOST, Status.CRASH, Status.TIMEOUT)
# A kernel that was wrong once may have a race, and one that took the device down would do so again.
_FOR_GOOD = (
    Status.WRONG,
    Status.MACHINE_DOWN,
    Status.NOT_APPLICABLE,
    Status.TOO_LARGE,
    Status.SPILLS,
    Status.OVER_WORKSPACE,
)
_PLACE_IN_SOURCE = re.compile(r":\d+:\d+: ")


def worth_retrying(attempts: Sequence[Outcome], *, forced: bool) -> bool:
    """`attempts` are those of one configuration, the oldest first."""
    last = attempts[-1]
    if last.ran or any(attempt.status in _FOR_GOOD for attempt in attempts):
        return False
    return forced or (len(attempts) < MOST_ATTEMPTS and _by_chance(last))


def sort_out(trials: Iterable[Trial], *, forced: bool) -> tuple[list[Trial], list[Trial]]:
    """Returns each configuration's last trial in one search: those that stand, and those to try again."""
    by_params = defaultdict[object, list[Trial]](list)
    for trial in trials:
        by_params[key(trial.params)].append(trial)
    kept: list[Trial] = []
    again: list[Trial] = []
    for own in by_params.values():
        retry = worth_retrying([trial.outcome for trial in own], forced=forced)
        final = next((trial for trial in own if trial.outcome.status in _FOR_GOOD), None)
        (again if retry else kept).append(final or next((t for t in own if t.outcome.ran), own[-1]))
    return kept, again


def _by_chance(outcome: Outcome) -> bool:
    if outcome.status is Status.BUILD_ERROR:  # a compiler that finds fault with the kernel says where
        return not _PLACE_IN_SOURCE.search(outcome.message)
    return outcome.status in _BY_CHANCE
