"""`tuner compare` sets the winners of two databases, devices or drivers side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tuner.db.backend.address import is_url, masked
from tuner.db.backend.location import locate
from tuner.db.devices import device_label, one_device
from tuner.db.store import Store
from tuner.errors import InputError, Status
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.network import Network, distinct
from tuner.kernels.core.problem import Problem
from tuner.kernels.core.target import Target
from tuner.paths import file_labels
from tuner.reports.analysis.changes import Breakage, Change, Comparison, ModelChange, check_max_slowdown
from tuner.reports.wording import cause, counted
from tuner.results.devices import DeviceResults, Scope, results_from
from tuner.results.layers import UNCONFIRMED, UNMEASURED, Result
from tuner.results.picking import judge
from tuner.table.baseline import limits_of, open_results

_NOT_TRIED = (UNMEASURED, UNCONFIRMED)


def compare(
    a: str, b: str, db: str, scope: Scope, max_slowdown: float, devices: Sequence[str] = ()
) -> Comparison:
    """A side is a database or a table, or names a device or driver of `db`. `devices` has up to two."""
    check_max_slowdown(max_slowdown)
    if len(devices) > 2:
        raise InputError("give --device once for both sides, or twice: for A and then for B")
    scope = replace(scope, limits=limits_of(a, limits_of(b, scope.limits)))
    first, last = (devices[0], devices[-1]) if devices else (None, None)
    before, after = _side(a, db, first, scope), _side(b, db, last, scope)
    old, new = before.result_of, after.result_of
    on_cpu = "cpu" in (before.target.kind, after.target.kind)
    changes = [_change(old.get(one), new.get(one), scope.limits, max_slowdown, on_cpu) for one in old | new]
    changes = [change for change in changes if change.before or change.after]
    if not any(change.ratio or change.breakages for change in changes):
        noun = "step" if before.by_step or after.by_step else "layer"
        advice = f"sweep the same {noun}s on both" + ", with --as-written on both or neither" * (
            noun == "step"
        )
        raise InputError(f"{masked(a)} and {masked(b)} have no measured {noun} in common; {advice}")
    notes = [
        f"{name} has {counted(count, 'winner')} from another driver, not measured again since."
        for name, side in (("A", before), ("B", after))
        if (count := sum(bool(one.winner) and one.driver != side.target.driver for one in side.by_problem))
    ]
    return Comparison(
        sides=_side_labels((a, before), (b, after)),
        columns=("A", "B"),
        changes=changes,
        networks=_networks(before.networks, after.networks),
        max_slowdown=max_slowdown,
        notes=notes,
        models=list(_models(before, after)),
    )


def _side(text: str, db: str, device: str | None, scope: Scope) -> DeviceResults:
    whole = _is_database(text)
    if not whole and not _is_database(db):
        raise InputError(f"there is no database at {text}, nor one at {db} in which it could name a device")
    with open_results(text if whole else db) as store:
        target, exact = (one_device(store.targets(), device), False) if whole else _named(store, text, device)
        evidence = [one for one in store.evidence(target) if not exact or one.target == target]
        found = results_from(store, scope, {target: evidence}, exact=exact)
    if not found:
        raise InputError(f"no result of {masked(text)} matches the filters")
    return found[0]


def _side_labels(*sides: tuple[str, DeviceResults]) -> tuple[str, str]:
    """Each side is a device and driver, and the database or table if the user named one."""
    located = {text: locate(text) for text, _ in sides if _is_database(text)}
    places = {text: str(one.path or one.label) for text, one in located.items()}
    files = file_labels(places.values())
    first, second = (
        _label(side.target, side.label) + (f", in {files[places[text]]}" if text in places else "")
        for text, side in sides
    )
    return first, second


def _networks(before: Sequence[Network], after: Sequence[Network]) -> list[Network]:
    """A name that stands for other layers on each side is two networks."""
    old, new = ({one.name: one for one in side} for side in (before, after))
    found = []
    for name, network in (new | old).items():
        if name in new and _uses(new[name]) != _uses(network):
            found += [replace(network, name=f"{name}, in A"), replace(new[name], name=f"{name}, in B")]
        else:
            found.append(network)
    return found


def _uses(network: Network) -> dict[Problem, int]:
    return {problem: problem.count for problem in distinct(network.problems)}


def _models(before: DeviceResults, after: DeviceResults) -> Iterator[ModelChange]:
    """A model is known by its steps or, where those have changed, by its name."""
    by_key = {one.key: one for one in after.timings.values()}
    for name, old in before.timings.items():
        if new := by_key.get(old.key) or after.timings.get(name):
            yield ModelChange(name, old.after_us, new.after_us)


def _is_database(text: str) -> bool:
    return is_url(text) or Path(text).is_file()


def _named(store: Store, text: str, device: str | None) -> tuple[Target, bool]:
    """Returns the device or driver that `text` means, and whether only that driver's own results count."""
    present, wanted = store.targets(), text.lower()
    models = [one_device(present, device)] if device or not present else present
    names = {one: device_label(one, present) for one in models}
    drivers = {
        one: _label(one, names[model])
        for one in store.drivers()
        for model in models
        if one.model == model.model
    }
    readings = (
        ([one for one in drivers if wanted == one.driver.lower()], True),
        ([one for one in names if wanted == names[one].lower()], False),
        ([one for one in drivers if wanted == drivers[one].lower()], True),
        ([one for one in names if wanted in names[one].lower()], False),
        ([one for one in drivers if wanted in drivers[one].lower()], True),
    )
    found, exact = next((reading for reading in readings if reading[0]), ([], False))
    if len(found) == 1:
        return found[0], exact
    if found:
        listed = ", ".join(repr((drivers if exact else names)[one]) for one in found)
        raise InputError(f"{text!r} could be any of {listed}")
    stored = ", ".join(map(repr, drivers.values()))
    raise InputError(f"{text!r} is not a database, nor a device or driver among {stored}")


def _label(target: Target, name: str) -> str:
    return f"{name}, driver {target.driver}" if target.driver else name


def _change(
    before: Result | None, after: Result | None, limits: Limits, max_slowdown: float, on_cpu: bool
) -> Change:
    problems = [side.problem for side in (before, after) if side]
    broken = list(_breakages(before, after, limits)) if before and after else []
    return Change(
        next((one for one in problems if one.name), problems[0]),
        before.winner if before else None,
        after.winner if after else None,
        broken,
        max_slowdown=max_slowdown,
        on_cpu=on_cpu,
    )


def _breakages(before: Result, after: Result, limits: Limits) -> Iterator[Breakage]:
    """Yields what was right and is wrong. Another failure counts only if it leaves no winner."""
    usable = [
        (one.trial.method, one.trial.params) for one in before.finalists if judge(one, limits) is Status.OK
    ]
    for method in before.slowdowns:
        again = [
            one
            for one in after.finalists
            if (method, one.trial.params) in usable and one.trial.method == method
        ]
        spoilt = [broken for one in again if (broken := Breakage.of(one, limits)).wrong]
        yield from spoilt
        entry = after.entries.get(method)
        if entry and not spoilt and not entry.ok and entry.status not in _NOT_TRIED:
            broken = Breakage(method, entry.status, cause(entry, limits))
            if broken.wrong or after.winner is None:
                yield broken
