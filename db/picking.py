"""Which finalist wins under given limits."""

import math
from collections.abc import Iterable

from tuner.db.records import Finalist
from tuner.kernels.limits import Limits
from tuner.kernels.outcome import Status


def judge(finalist: Finalist, limits: Limits) -> Status:
    return limits.judge(finalist.trial.layer.dtype, finalist.outcome, finalist.trial.workspace_bytes)


def time_us(finalist: Finalist) -> float:
    """Infinite for one that has no usable time."""
    time = finalist.outcome.time_us
    return time if time is not None and time > 0 else math.inf


def tied(a: Finalist, b: Finalist) -> bool:
    """Whether two times are closer than their spread.

    The smaller spread counts, so that one disturbed measurement cannot tie with a clearly faster one.
    """
    gap = abs(time_us(a) - time_us(b))
    return gap == 0 or all(gap < (finalist.outcome.spread_us or 0.0) for finalist in (a, b))


def contenders(finalists: Iterable[Finalist], limits: Limits) -> list[Finalist]:
    """The fastest finalist within the limits and those tied with it, the winner first."""
    allowed = [one for one in finalists if judge(one, limits) is Status.OK and time_us(one) < math.inf]
    if not allowed:
        return []
    fastest = min(allowed, key=lambda one: (time_us(one), _merit(one)))
    return sorted((one for one in allowed if tied(one, fastest)), key=_merit)


def pick(finalists: Iterable[Finalist], limits: Limits) -> Finalist | None:
    """The fastest within the limits. A tie goes to the smaller error, then the smaller workspace."""
    return next(iter(contenders(finalists, limits)), None)


def _merit(finalist: Finalist) -> tuple[float, int, float, str, str]:
    trial = finalist.trial
    return (
        finalist.outcome.error or 0.0,
        trial.workspace_bytes,
        time_us(finalist),
        trial.method,
        trial.plan_hash,
    )
