"""Keeps good times from being replaced by those of a device that is slowed for the moment."""

from collections.abc import Iterable
from dataclasses import replace

from tuner.db.records import Finalist
from tuner.results.picking import LAUNCH_TIE, SHORT_US, time_us

DRIFT = 0.15  # by which a time may grow before the device counts as slowed


def is_slower(earlier: Finalist, later: Finalist) -> bool:
    """A short run's clock time is allowed more, since it also moves with the host's launches."""
    allowed = (1 + DRIFT) * (LAUNCH_TIE if time_us(earlier) < SHORT_US else 1)
    return earlier.outcome.ran and later.outcome.ran and time_us(later) > allowed * time_us(earlier)


def with_good_times(finalists: Iterable[Finalist], earlier: Iterable[Finalist]) -> list[Finalist]:
    """A trial that has become slower keeps its earlier times, beside its new status and errors.

    A trial is one plan under one driver, so nothing but the state of the device can have slowed it.
    """
    known = {one.trial.uuid: one for one in earlier}

    def kept(new: Finalist) -> Finalist:
        old = known.get(new.trial.uuid)
        if old is None or not is_slower(old, new):
            return new
        verdict = {name: getattr(new.outcome, name) for name in ("status", "message", "error", "peak_error")}
        return replace(old, outcome=replace(old.outcome, **verdict))

    return list(map(kept, finalists))
