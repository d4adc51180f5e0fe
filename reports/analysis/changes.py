"""Judges what changed between two measurements of a problem, for `tuner check` and `tuner compare`."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import NamedTuple

from tuner.db.records import Finalist
from tuner.errors import InputError, Status
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.network import Network
from tuner.kernels.core.problem import Problem
from tuner.reports.wording import cause, method_text
from tuner.results.layers import MethodResult
from tuner.results.picking import LAUNCH_TIE, SHORT_US, judge, time_us

NOISE_FLOOR = 0.02  # a spread is of one sitting, and misses the drift of clocks between two
_DEVICE_DRIFT_US = 0.3  # seen on an H100, for kernels of under 3 us
_MOST_NOISE = 0.75  # of a time. A few very slow runs can give a spread larger than the time itself.


class Verdict(StrEnum):
    WRONG = "wrong"
    FAILED = "failed"  # no longer builds, runs or applies
    SLOWER = "slower"
    INCONCLUSIVE = "inconclusive"  # noise could hide more than the allowed slowdown
    FASTER = "faster"
    SAME = "same"
    UNMATCHED = "unmatched"  # only one side has a winner, and the other was not measured


@dataclass(frozen=True)
class Breakage:
    """A breakage is a result that was usable and no longer is."""

    method: str
    status: str
    cause: str

    @classmethod
    def of(cls, finalist: Finalist, limits: Limits) -> "Breakage":
        entry = MethodResult(
            finalist.trial.method, judge(finalist, limits), 0, finalist.trial, finalist.outcome
        )
        return cls(method_text(finalist), entry.status, cause(entry, limits))

    @property
    def wrong(self) -> bool:
        return self.status in (Status.WRONG, Status.INACCURATE)


class Times(NamedTuple):
    """Holds one kind of time, before and after, each with its spread."""

    before_us: float
    after_us: float
    spreads_us: tuple[float, float]
    drift_us: float = 0.0  # by which such a time moves from one process to the next, with nothing changed

    @property
    def _noise_us(self) -> list[float]:
        return list(map(min, self.spreads_us, (_MOST_NOISE * self.before_us, _MOST_NOISE * self.after_us)))

    def slower_than(self, factor: float) -> bool:
        """Tells whether the time has grown past `factor` by more than noise explains."""
        return self.after_us - self.drift_us - sum(self._noise_us) > factor * self.before_us

    def within(self, factor: float) -> bool:
        """Tells whether the time is within `factor` even if noise has hidden some of its growth."""
        return self.after_us - self.drift_us + max(self._noise_us) <= factor * self.before_us

    @property
    def faster(self) -> bool:
        return (
            self.after_us + max(sum(self._noise_us) + self.drift_us, NOISE_FLOOR * self.before_us)
            < self.before_us
        )


@dataclass(frozen=True)
class Change:
    problem: Problem
    before: Finalist | None
    after: Finalist | None
    breakages: Sequence[Breakage] = ()
    overtaker: Finalist | None = None  # a runner-up that now beats the stored winner
    _: KW_ONLY
    max_slowdown: float
    on_cpu: bool

    @property
    def ratio(self) -> float | None:
        """Returns the time after over the time before."""
        return time_us(self.after) / time_us(self.before) if self.before and self.after else None

    @property
    def device_ratio(self) -> float | None:
        old_us, new_us = (side and side.outcome.device_us for side in (self.before, self.after))
        return new_us / old_us if old_us and new_us else None

    @property
    def verdict(self) -> Verdict:
        if self.breakages:
            return Verdict.WRONG if any(one.wrong for one in self.breakages) else Verdict.FAILED
        if not (self.before and self.after):
            return Verdict.UNMATCHED
        if self.before.outcome == self.after.outcome:  # one measurement, as in a copy of its file
            return Verdict.SAME
        if not self.too_slow and not all(one.within(self._allowed) for one in self._times):
            return Verdict.INCONCLUSIVE
        if any(one.slower_than(1 + NOISE_FLOOR) for one in self._times):
            return Verdict.SLOWER
        return Verdict.FASTER if self.faster else Verdict.SAME

    @property
    def faster(self) -> bool:
        return any(one.faster for one in self._times)

    @property
    def too_slow(self) -> bool:
        return any(one.slower_than(self._allowed) for one in self._times)

    @property
    def passed(self) -> bool:
        return not self.breakages and not self.too_slow and self.verdict is not Verdict.INCONCLUSIVE

    @property
    def _allowed(self) -> float:
        return 1 + max(self.max_slowdown, NOISE_FLOOR)

    @property
    def _times(self) -> list[Times]:
        """Gives the clock's times and, since launches can hide a small kernel from that, a GPU's own."""
        if not (self.before and self.after):
            return []
        old, new = self.before.outcome, self.after.outcome
        clock = Times(time_us(self.before), time_us(self.after), (old.spread_us or 0, new.spread_us or 0))
        if self.on_cpu or not (old.device_us and new.device_us):
            return [clock]
        launches_us = (LAUNCH_TIE - 1) * clock.before_us * (clock.before_us < SHORT_US)
        spreads_us = old.device_spread_us or 0, new.device_spread_us or 0
        return [
            clock._replace(drift_us=launches_us),
            Times(old.device_us, new.device_us, spreads_us, _DEVICE_DRIFT_US),
        ]


class ModelChange(NamedTuple):
    """Holds a whole model's time on each side. Those have no spreads, so it gets no verdict."""

    name: str
    before_us: float
    after_us: float


@dataclass(frozen=True, kw_only=True)
class Comparison:
    sides: tuple[str, str]  # what was measured before and after
    columns: tuple[str, str]  # a word for each
    changes: Sequence[Change]
    networks: Sequence[Network]
    max_slowdown: float
    notes: Sequence[str] = ()
    models: Sequence[ModelChange] = ()

    @property
    def passed(self) -> bool:
        return all(change.passed for change in self.changes)


def check_max_slowdown(value: float) -> None:
    if not 0 <= value < math.inf:
        raise InputError(f"--max-slowdown is a fraction from 0 up, such as 0.1 for a tenth, not {value}")
