"""What changed between two measurements of a layer, and whether that fails `tuner check` or `compare`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from tuner.db.picking import judge, time_us
from tuner.db.records import Finalist
from tuner.db.standings import Entry
from tuner.kernels.errors import InputError
from tuner.kernels.layer import Layer
from tuner.kernels.limits import Limits
from tuner.kernels.network import Network
from tuner.kernels.outcome import Status
from tuner.reports.winners import cause, method_text

NOISE_FLOOR = 0.02  # a spread is of one sitting, and misses the drift of clocks between two


class Verdict(StrEnum):
    WRONG = "wrong"
    FAILED = "failed"  # no longer builds, runs or applies
    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"
    UNMATCHED = "unmatched"  # only one side has a winner, and the other was not measured


@dataclass(frozen=True)
class Breakage:
    """A result that was usable and no longer is."""

    method: str
    status: str
    cause: str

    @classmethod
    def of(cls, finalist: Finalist, limits: Limits) -> "Breakage":
        entry = Entry(finalist.trial.method, judge(finalist, limits), 0, finalist.trial, finalist.outcome)
        return cls(method_text(finalist), entry.status, cause(entry, limits))

    @property
    def wrong(self) -> bool:
        return self.status in (Status.WRONG, Status.INACCURATE)


@dataclass(frozen=True)
class Change:
    layer: Layer
    before: Finalist | None
    after: Finalist | None
    breakages: Sequence[Breakage] = ()
    overtaker: Finalist | None = None  # a runner-up that now beats the stored winner

    @property
    def ratio(self) -> float | None:
        """The time after over the time before."""
        return time_us(self.after) / time_us(self.before) if self.before and self.after else None

    @property
    def verdict(self) -> Verdict:
        if self.breakages:
            return Verdict.WRONG if any(one.wrong for one in self.breakages) else Verdict.FAILED
        return pace(self.before, self.after) if self.before and self.after else Verdict.UNMATCHED

    def too_slow(self, max_slowdown: float) -> bool:
        return self.verdict is Verdict.SLOWER and (self.ratio or 0.0) > 1 + max_slowdown

    def fails(self, max_slowdown: float) -> bool:
        return bool(self.breakages) or self.too_slow(max_slowdown)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    sides: tuple[str, str]  # what was measured before and after
    columns: tuple[str, str]  # a word for each
    changes: Sequence[Change]
    networks: Sequence[Network]
    max_slowdown: float
    notes: Sequence[str] = ()

    @property
    def passed(self) -> bool:
        return not any(change.fails(self.max_slowdown) for change in self.changes)


def pace(before: Finalist, after: Finalist) -> Verdict:
    """Two times are the same when they are closer than their spreads together, or than `NOISE_FLOOR`."""
    spreads_us = (before.outcome.spread_us or 0.0) + (after.outcome.spread_us or 0.0)
    gap_us = time_us(after) - time_us(before)
    if abs(gap_us) <= max(spreads_us, NOISE_FLOOR * time_us(before)):
        return Verdict.SAME
    return Verdict.SLOWER if gap_us > 0 else Verdict.FASTER


def check_max_slowdown(value: float) -> None:
    if not 0 <= value < math.inf:
        raise InputError(f"--max-slowdown is a fraction from 0 up, such as 0.1 for a tenth, not {value}")
