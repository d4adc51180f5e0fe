"""`tuner check`: the finalists of each layer and step, checked and timed again on today's driver."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from tuner.db.devices import device_label
from tuner.db.queries import Evidence
from tuner.db.records import Finalist, Trial
from tuner.db.store import Store
from tuner.device.children.processes import DeviceProcesses, default_jobs
from tuner.device.discovery.places import Places
from tuner.device.discovery.self_test import choose_device
from tuner.device.listing import Device
from tuner.device.lock import exclusive
from tuner.errors import InputError, NotApplicable, Status
from tuner.kernels.choosing.conditions import OwnMethods
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.problem import Problem
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import code_hash
from tuner.kernels.methods.registry import loaded_names, not_loaded
from tuner.kernels.problems.plans import current_params, current_plan, methods_of, plan_of
from tuner.reports.analysis.changes import Breakage, Change, Comparison, Verdict, check_max_slowdown
from tuner.reports.analysis.names import labeller
from tuner.reports.text.winners import noun_of
from tuner.reports.wording import counted
from tuner.results.devices import Scope, results_from
from tuner.results.layers import Result
from tuner.results.picking import judge, pick, time_us
from tuner.selection.derive import refit
from tuner.sweep.finals.rounds import Finals
from tuner.sweep.finals.slowed import is_slower, with_good_times
from tuner.sweep.peak_rates import present_slowdown, update_peak_rates
from tuner.sweep.progress import Bar, Progress
from tuner.sweep.settings import Settings
from tuner.sweep.trials import Trials
from tuner.table.baseline import is_table, open_results

_RETIMINGS = 2  # of a layer that seems too slow or too noisy, since a busy moment must not fail a check
_GONE = Outcome(status=Status.NOT_APPLICABLE, message="today's kernels have no configuration like it")
_SLOWED = 1.3  # times slower than its peak rate. A quiet device's probe varies by less.
_UNEXPLAINED = 10  # a layer that has slowed this many times more than the device has a cause of its own
_LISTED = 5  # layers
_UNCHANGED = (
    "Slower times were not stored for {layers}: the kernels and the driver are the same, so the device is "
    "slowed. Check again on a quiet machine. If it stays this slow, sweep into a new database."
)
_BELOW_PEAK = (
    "Nothing was stored for {layers}: the device is also slower than its stored peak rate. Check again on a "
    "quiet machine. If it stays this slow, `tuner sweep` stores the times."
)
_BROKEN = (
    "The device is slower than its stored peak rate, but {layers} had to be stored, since a result broke. "
    "Check again on a quiet machine."
)


class _Rerun(NamedTuple):
    stored: Finalist
    today: Finalist  # its trial is another if the driver, the plan or the parameters have changed


def recheck(
    db: str | os.PathLike[str],
    scope: Scope,
    settings: Settings,
    max_slowdown: float,
    *,
    update: bool,
    remote: str | None = None,
    runner: Path | None = None,
    library_path: Path | None = None,
) -> Comparison:
    """Nothing is written without `update`. With it, each layer is stored as soon as it is done."""
    check_max_slowdown(max_slowdown)
    if update and is_table(db):
        raise InputError("--update needs a database; a table is brought up to date by a sweep and an export")
    with open_results(db) as store:
        device = _device(store, scope.device, remote, runner, library_path)
        evidence = {one.problem: one for one in store.evidence(device.target)}
        found = results_from(store, scope, {device.target: list(evidence.values())})
        won = [result for results in found for result in results.by_problem if result.winner]
        if not won:
            raise InputError("no stored winner is within the filters and limits; `tuner report` shows why")
        for result in won:
            if (method := result.ranking[0].trial.method) in _not_loaded(result.own):
                raise InputError(not_loaded(method, result.own[method].file))
        changes: list[Change] = []
        with (
            exclusive(device.unit),
            DeviceProcesses(device, settings.jobs or default_jobs(device), settings.deadline_s) as processes,
            # Finals notes what is running in a store, which would make today's driver the present one.
            Store("sqlite://", create=True) as notes,
            Bar(shown=True) as bar,
        ):
            checker, done = _Rechecker(Trials(processes, notes, settings), store, max_slowdown), 0
            winners, stored = [], False
            for result in won:
                reruns = checker.rerun(result, _baseline(evidence[result.problem]) if update else [])
                changes.append(checker.change(result, reruns))
                if update:
                    stored |= checker.keep(evidence[result.problem], reruns)
                    winners += [one.today for one in reruns if one.today.outcome.ran]
                done += len(reruns)
                to_do = done / len(changes) * (len(won) - len(changes))
                bar.show(Progress("checking", done, to_do, 0, math.inf))
            # Stored rates only ever rise, but a new driver's first ones would be those of the slowed device.
            if stored and device.target.runs_ours and (store.peak_rates(device.target) or not checker.slowed):
                update_peak_rates(processes, store, winners)
        if stored:
            refit(store, device.target)
    drivers = ", ".join(sorted({result.driver for result in won}))
    return Comparison(
        sides=(f"{found[0].label}, driver {drivers}", f"{found[0].label}, driver {device.target.driver}"),
        columns=("stored", "today"),
        changes=changes,
        networks=found[0].networks,
        max_slowdown=max_slowdown,
        notes=[] if is_table(db) else _advice(won, changes, checker.slowed if update else None),
    )


def _device(
    store: Store, text: str | None, remote: str | None, runner: Path | None, library_path: Path | None
) -> Device:
    """Where the database has only one device, that is the one, even if the machine has a stronger."""
    stored = [target for target in store.targets() if not target.imported]
    if not stored:
        raise InputError(
            "there is no result that can be run again, as imported times cannot; `tuner sweep` measures some"
        )
    named = [one for one in stored if (text or "").lower() in one.name.lower()]
    if len(named) == 1 and (library := named[0].library):
        base = named[0].name.rpartition(" with ")[0]
        (device,) = Places(
            (base,), (remote,) if remote else (), library=library, library_path=library_path
        ).choose()
    else:
        device = choose_device(stored[0].name if text is None and len(stored) == 1 else text, remote, runner)
    if all(target.model != device.target.model for target in stored):
        names = ", ".join(repr(device_label(target, [*stored, device.target])) for target in stored)
        raise InputError(f"no result is of {device_label(device.target, stored)!r}; the database has {names}")
    return device


class _Rechecker:
    def __init__(self, trials: Trials, store: Store, max_slowdown: float) -> None:
        self._trials, self._store, self._max_slowdown = trials, store, max_slowdown
        self._target, self._finals = trials.target, Finals(trials)
        self.slowed: dict[Problem, str] = {}  # why some of a layer's times were not stored

    def rerun(self, result: Result, extra: Sequence[Finalist]) -> list[_Rerun]:
        """Reruns the winner first. What had already failed is not run again: it may have hung the device."""
        listed = {one.trial.uuid: one for one in (result.ranking[0], *result.finalists, *extra)}
        stored = [
            one
            for one in listed.values()
            if one.outcome.ran and one.trial.method not in _not_loaded(result.own)
        ]
        trials = self._trials_today([one.trial for one in stored])
        distinct = list({trial.uuid: trial for trial in trials if trial}.values())

        def held(checked: Mapping[str, Outcome]) -> list[_Rerun]:
            found = {one.trial.uuid: one for one in self._finals.hold(distinct, checked, math.inf)}
            today = (
                found[t.uuid] if t else Finalist(old.trial, _GONE)
                for old, t in zip(stored, trials, strict=True)
            )
            return list(map(_Rerun, stored, today))

        reruns = held({})
        for _ in range(_RETIMINGS):
            if (change := self.change(result, reruns)).passed or change.breakages:
                break
            time.sleep(self._trials.settings.cooldown_s)
            again = held({one.today.trial.uuid: one.today.outcome for one in reruns})
            reruns = min(
                reruns, again, key=lambda own: (not self.change(result, own).passed, time_us(own[0].today))
            )
        return reruns

    def change(self, result: Result, reruns: Sequence[_Rerun]) -> Change:
        limits, winner = self._trials.settings.limits, reruns[0]
        compare = partial(
            Change, result.problem, max_slowdown=self._max_slowdown, on_cpu=self._target.kind == "cpu"
        )
        after = pick([winner.today], limits, self._target)
        best = pick((one.today for one in reruns), limits, self._target)
        overtaken = best is not None and (after is None or compare(after, best).faster)
        return compare(winner.stored, after, self._breakages(reruns), best if overtaken else None)

    def _breakages(self, reruns: Sequence[_Rerun]) -> list[Breakage]:
        """Any finalist that breaks fails the check, but not a runner-up that has left the search space."""
        limits = self._trials.settings.limits
        return [
            Breakage.of(one.today, limits)
            for one in reruns
            if (one.today.outcome is not _GONE or one is reruns[0])
            and judge(one.today, limits) is not Status.OK
            and (judge(one.stored, limits) is Status.OK or one.today.outcome.status is Status.WRONG)
        ]

    def keep(self, evidence: Evidence, reruns: Sequence[_Rerun]) -> bool:
        """Stores the layer's new round, with the failures and refusals that still hold, and says if it did.

        What has broken is stored even on a slowed device, since it must not stay in the table.
        """
        store, target, layer = self._store, self._target, evidence.problem
        if self._blames_device(evidence, reruns):
            if not self._breakages(reruns):
                self.slowed[layer] = _BELOW_PEAK
                return False
            self.slowed[layer] = _BROKEN
        today = {one.today.trial.uuid: one.today for one in reruns if one.today.outcome is not _GONE}
        # A trial that is new has had no screening, so its result here stands for that.
        finalists = [replace(one, trial=replace(one.trial, outcome=one.outcome)) for one in today.values()]
        kept = store.finalists(target, layer)
        timed, finalists = finalists, with_good_times(finalists, kept)
        if finalists != timed:
            self.slowed.setdefault(layer, _UNCHANGED)
        finalists += [
            one for one in kept if not one.outcome.ran or one.trial.method in _not_loaded(evidence.own)
        ]
        store.set_finalists(target, layer, finalists)
        for method, miss in evidence.nearest_misses.items():
            if _still_too_large(miss, target) and not store.trials(target, layer, method):
                store.add_trial(target, replace(miss, code_hash=code_hash(), uuid=str(uuid4())))
        return True

    def _blames_device(self, evidence: Evidence, reruns: Sequence[_Rerun]) -> bool:
        """Says if finalists with a new driver or kernel are slower because the device is, just now."""
        slower = [
            (old, new)
            for old, new in reruns
            if old.trial.uuid != new.trial.uuid and old in evidence.finalists and is_slower(old, new)
        ]
        if not slower:
            return False
        rates = self._store.peak_rates(self._target) or self._store.peak_rates(evidence.target)
        device = present_slowdown(self._trials.processes, rates, max(time_us(old) for old, _ in slower))
        least = min(time_us(new) / time_us(old) for old, new in slower)
        return device > _SLOWED and least < _UNEXPLAINED * device

    def _trials_today(self, old_trials: Sequence[Trial]) -> list[Trial | None]:
        """A trial belongs to one driver and one plan, so a change of either makes a new trial."""
        target, layer = self._target, old_trials[0].problem
        known = {
            method: self._store.trials(target, layer, method) for method in {t.method for t in old_trials}
        }
        found: list[Trial | None] = []
        for old in old_trials:
            params = current_params(layer, old.method, old.params, target)
            if params is None or (plan := current_plan(layer, old.method, params, target)) is None:
                found.append(None)
                continue
            same = [
                one for one in known[old.method] if one.params == params and plan.has_digest(one.plan_hash)
            ]
            if not same:
                new = self._trials.new(layer, old.method, params, old.outcome, plan)
                same = [replace(new, cropped=old.cropped)]
                known[old.method] += same
            found.append(next((one for one in same if one.uuid == old.uuid), same[0]))
        return found


def _not_loaded(own: OwnMethods) -> list[str]:
    """Returns the user's methods whose files were not named."""
    return [name for name, one in own.items() if one.file and name not in loaded_names()]


def _still_too_large(trial: Trial, target: Target) -> bool:
    if trial.outcome.status is not Status.TOO_LARGE or trial.method not in loaded_names(target.library):
        return False
    try:
        plan_of(trial.problem, trial.method, trial.params, target)
    except NotApplicable as refusal:
        return refusal.status is Status.TOO_LARGE
    return False


def _baseline(evidence: Evidence) -> list[Finalist]:
    """Returns the untuned default where it was too slow to be a finalist, so that the gain is still known."""
    methods = methods_of(evidence.problem, evidence.target)
    listed = {one.trial.uuid for one in evidence.finalists}
    defaults = [evidence.defaults[method] for method in methods if method in evidence.defaults]
    return [Finalist(trial, trial.outcome) for trial in defaults[:1] if trial.uuid not in listed]


def _advice(
    won: Sequence[Result], changes: Sequence[Change], slowed: Mapping[Problem, str] | None
) -> list[str]:
    """`slowed` is None without `--update`."""
    failed = any(one.breakages or one.too_slow for one in changes)
    sweep = " `tuner sweep` searches for better configurations." * failed
    if slowed is not None:
        notes, label = [], labeller([one.problem for one in won])
        noun = noun_of(one.problem for one in won)
        if whole := len(won) - len(slowed):
            notes.append(f"Stored today's results for {counted(whole, noun)}. Export the table again.{sweep}")
        for why in dict.fromkeys(slowed.values()):
            names = [label(layer) for layer in slowed if slowed[layer] == why]
            some = ", ".join(names[:_LISTED] + ["..."] * (len(names) > _LISTED))
            notes.append(why.format(layers=f"{counted(len(names), noun)} ({some})"))
        if not whole and any(one.breakages for one in changes):
            notes.append(f"What broke was stored. Export the table again.{sweep}")
        return notes
    if any(one.verdict is Verdict.INCONCLUSIVE for one in changes):
        sweep += " Run it on a quiet machine if it is the stored times that are noisy."
    if any(not one.passed or one.overtaker for one in changes) or any(one.stale for one in won):
        return [f"Nothing was stored. With --update, today's results become the table's.{sweep}"]
    return []
