"""Says which finalist wins under given limits, and by how much the others lose.

The winner is the fastest by the clock and, among those that the clock cannot tell apart, on the device.
Every margin here is fixed: noise never widens a tie.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from tuner.db.records import Finalist
from tuner.errors import Status
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.target import Target

TIE = 1.02
# A GPU's short run takes as long as the host needs to launch it. That varies by this much between equal
# numbers of launches, with their arguments and from one moment to the next.
LAUNCH_TIE, SHORT_US = 1.15, 50
_OPEN = 1.05  # the order is open where noise may hide a rival that is this much faster than the winner


def judge(finalist: Finalist, limits: Limits) -> Status:
    trial = finalist.trial
    return limits.judge(trial.problem.dtype, finalist.outcome, trial.workspace_bytes, trial.params)


def time_us(finalist: Finalist) -> float:
    """Returns the time by the clock, which is infinite for a finalist with no usable time."""
    return _usable(finalist.outcome.time_us)


def pick(finalists: Iterable[Finalist], limits: Limits, target: Target) -> Finalist | None:
    order = Order.of(finalists, limits, target)
    return order.winner if order else None


@dataclass(frozen=True)
class Order:
    """An order ranks those of one layer's finalists that are within the limits."""

    finalists: Sequence[Finalist]
    on_cpu: bool  # launches take the device's own cores, so the clock has the last word

    @classmethod
    def of(cls, finalists: Iterable[Finalist], limits: Limits, target: Target) -> "Order | None":
        """Returns None if no finalist is within the limits."""
        allowed = [one for one in finalists if judge(one, limits) is Status.OK and time_us(one) < math.inf]
        return cls(allowed, target.kind == "cpu") if allowed else None

    @cached_property
    def winner(self) -> Finalist:
        """Within `TIE` of the fastest, half the error wins, and then half the workspace."""
        close = sorted(self._leaders, key=lambda one: (self._deciding_us(one), _identity(one)))
        # A default that was timed beside them is never passed over for a slower result.
        most_us = min([TIE * self._deciding_us(close[0]), *map(self._deciding_us, _defaults(close))])
        close = _twice_as_good([one for one in close if self._deciding_us(one) <= most_us], _error)
        close = [one for one in close if _error(one) < 2 * _error(close[0]) or not _error(one)]
        return _twice_as_good(close, lambda one: one.trial.workspace_bytes)[0]

    def slowdown(self, outcome: Outcome) -> float:
        own_us, best_us = self.compared_us(outcome)
        return own_us / best_us

    def compared_us(self, outcome: Outcome) -> tuple[float, float]:
        """Returns its time and the winner's: those on the device where the clock cannot tell them apart."""
        best = self.winner.outcome
        if self.by_device(outcome):
            return _usable(outcome.device_us), _usable(best.device_us)
        return _usable(outcome.time_us), _usable(best.time_us)

    @property
    def open(self) -> bool:
        """Tells whether another finalist may be clearly faster. Noise only adds time, by up to the spread."""
        best = self.winner.outcome
        for other in (one.outcome for one in self.finalists if one is not self.winner):
            if self.by_device(other):
                least_us, best_us = _usable(other.device_us) - (other.device_spread_us or 0), best.device_us
            else:
                least_us, best_us = _usable(other.time_us) - (other.spread_us or 0), best.time_us
            if _OPEN * least_us < _usable(best_us):
                return True
        return False

    @cached_property
    def _clock_tie_us(self) -> float:
        """The clock cannot tell times up to this from the fastest."""
        fastest_us = min(map(time_us, self.finalists))
        if self.on_cpu:
            return min([TIE * fastest_us, *map(time_us, _defaults(self.finalists))])
        near = (one for one in self.finalists if time_us(one) <= LAUNCH_TIE * fastest_us)
        return fastest_us * (LAUNCH_TIE if fastest_us < SHORT_US and _on_device(near) else TIE)

    @cached_property
    def _leaders(self) -> list[Finalist]:
        return [one for one in self.finalists if time_us(one) <= self._clock_tie_us]

    @cached_property
    def _device_decides(self) -> bool:
        return _on_device(self._leaders)

    def _deciding_us(self, leader: Finalist) -> float:
        return _usable(leader.outcome.device_us) if self._device_decides else time_us(leader)

    def by_device(self, outcome: Outcome) -> bool:
        tied = _usable(outcome.time_us) <= self._clock_tie_us
        return tied and self._device_decides and not self.on_cpu and _usable(outcome.device_us) < math.inf


def _usable(time_us: float | None) -> float:
    return time_us if time_us is not None and time_us > 0 else math.inf


def _on_device(finalists: Iterable[Finalist]) -> bool:
    """The first release's results, and those of a driver with false events, have no time on the device."""
    return all(_usable(one.outcome.device_us) < math.inf for one in finalists)


def _defaults(finalists: Iterable[Finalist]) -> list[Finalist]:
    return [one for one in finalists if one.trial.is_default]


def _error(finalist: Finalist) -> float:
    return finalist.outcome.error or 0.0


def _identity(finalist: Finalist) -> tuple[float, str, str]:
    """Settles equal times, so that the order of the finalists does not matter."""
    return time_us(finalist), finalist.trial.method, finalist.trial.plan_hash


def _twice_as_good(ranked: list[Finalist], cost: Callable[[Finalist], float]) -> list[Finalist]:
    """Keeps the finalists with at most half the cost of the first, for as long as there are any."""
    while better := [one for one in ranked if 2 * cost(one) <= cost(ranked[0]) > 0]:
        ranked = better
    return ranked
