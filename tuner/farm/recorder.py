"""Stores what the devices report, and keeps the winners that they start each other's searches from."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence

from tuner.db.records import Finalist, Trial
from tuner.db.store import Store
from tuner.errors import Status
from tuner.farm.devices import DeviceKind, Member
from tuner.farm.pace import slow_ones
from tuner.kernels.core.problem import Problem
from tuner.sweep.machine_crashes import record_crash
from tuner.sweep.searches import score_us
from tuner.sweep.store_protocol import Winner


class FarmRecorder:
    """A device calls the public methods, through `tell` and `ask` in sweeper.py."""

    def __init__(self, store: Store) -> None:
        self._store, self._winners = store, store.winners()
        self._suspects: Counter[tuple[DeviceKind, Problem, str]] = Counter()  # by plan

    def add_trial(self, member: Member, trial: Trial) -> None:
        self._store.add_trial(member.kind.target, trial)
        member.trials += bool(trial.plan_hash)
        if member.running and member.running.uuid == trial.uuid:
            member.running = None

    def mark_running(self, member: Member, trial: Trial, boot_id: str) -> None:
        self._store.mark_running(member.kind.target, trial, boot_id)
        member.running = trial

    def clear_running(self, member: Member) -> None:
        self._store.clear_running(member.offer.host, member.offer.device.unit)
        member.running = None

    def set_finalists(self, member: Member, problem: Problem, finalists: Sequence[Finalist]) -> None:
        target = member.kind.target
        self._store.set_finalists(target, problem, finalists)
        passed = (one for one in finalists if one.outcome.status is Status.OK)
        best = {
            one.trial.method: one.trial
            for one in sorted(passed, key=lambda one: -score_us(one.outcome, target))
        }
        self._winners += [
            (target, problem, one.method, one.params) for one in best.values() if not one.is_default
        ]

    def set_peak_rates(self, member: Member, peak_rates: Mapping[str, float]) -> None:
        self._store.set_peak_rates(member.kind.target, peak_rates)

    def warn(self, member: Member, text: str) -> None:
        warnings.warn(f"{member.offer.label}: {text}", stacklevel=1)

    def compare_pace(self, member: Member, pace_us: float | None) -> None:
        member.pace_us = pace_us
        paces_us = {one: one.pace_us for one in member.kind.members if one.pace_us}
        for slow, factor in slow_ones(paces_us).items():
            if slow.slowness is None:
                warnings.warn(
                    f"{slow.offer.label} takes {factor:.1f} times as long as identical devices on the same "
                    "convolution, so its layers' times will be too high; check its cooling, power and clock, "
                    "and what else runs there",
                    stacklevel=1,
                )
            slow.slowness = max(factor, slow.slowness or 0.0)

    def _new_winners(self, member: Member) -> list[Winner]:
        sent, member.winners_sent = member.winners_sent, len(self._winners)
        return self._winners[sent:]

    def _suspect(self, kind: DeviceKind, trial: Trial) -> None:
        """One device lost under a configuration may be chance. After two, it must not go round the rack."""
        self._suspects[kind, trial.problem, trial.plan_hash] += 1
        if self._suspects[kind, trial.problem, trial.plan_hash] > 1:
            record_crash(self._store, kind.target, trial)
