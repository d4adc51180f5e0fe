"""`tuner export` gathers the results here, and hands them to the format's writer."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tuner.db.devices import IMPORTED_SET, device_label, device_to_bundle, one_device
from tuner.db.store import Store
from tuner.errors import InputError
from tuner.kernels.core.layer import Layer, one_of
from tuner.kernels.core.libraries import LIBRARIES
from tuner.kernels.methods.registry import loaded_names
from tuner.reports.exports import code, t4
from tuner.reports.exports.bundle import CheckChoices, write_bundle
from tuner.reports.output import write_files
from tuner.reports.wording import counted
from tuner.results.devices import DeviceResults, Scope, gather
from tuner.selection.derive import derive_rule
from tuner.table.table import Table

FORMATS = ("json", "python", "c", "t4", "bundle", "optuna", "runner")


def library_formats() -> dict[str, str]:
    """Maps each format that a library reads to that library."""
    return {name: one for one, library in LIBRARIES.items() for name in library.formats()}


def export_for_library(db: str | os.PathLike[str], scope: Scope, format_: str) -> str:
    library = library_formats()[format_]
    with Store(db) as store:
        if not (swept := [one for one in store.targets() if one.library == library]):
            raise InputError(
                f"the database has no result of {library}; run `tuner sweep --library {library}` first"
            )
        name = device_label(one_device(swept, scope.device), store.targets())
        (results,) = _with_winners(store, replace(scope, device=name))
    return LIBRARIES[library].formats()[format_](results)


def export_text(db: str | os.PathLike[str], scope: Scope, format_: str) -> str:
    """Writes a table as `json`, `python` or `c`. Its rule is fitted to the scope's limits and methods."""
    format_ = one_of("format", format_, FORMATS[:3])
    with Store(db) as store:
        if format_ == "json":
            one_device(store.targets(), scope.device)
        devices = _with_winners(store, scope)
    tables = [_table(results, scope) for results in devices]
    return tables[0].to_json() if format_ == "json" else code.generate(format_, devices, tables)


def export_t4(db: str | os.PathLike[str], scope: Scope, folder: Path) -> None:
    with Store(db) as store:
        write_files(folder, t4.files(store, gather(store, scope)))


def export_bundle(
    db: str | os.PathLike[str],
    scope: Scope,
    wanted: Sequence[Layer],
    folder: Path,
    check: CheckChoices | None = None,
) -> None:
    """Bundles the winners of the scope's sets, and the layers `wanted`. Predictions draw on every set."""
    with Store(db) as store:
        device_to_bundle(store.targets(), scope.device)
        (everything,) = _with_winners(store, replace(scope, sets=()))
        (chosen,) = _with_winners(store, scope) if scope.sets else (everything,)
    table = _table(everything, scope)
    won = {result.layer: None for result in chosen.by_layer if result.winner}
    named = [layer for network in chosen.networks for layer in network.layers if layer in won]
    write_bundle(table, [*named, *(replace(layer, name="") for layer in won), *wanted], folder, check)


def kernel_table(db: str | os.PathLike[str], scope: Scope) -> Table:
    """Returns one device's table, whatever it has measured. A method with no result gets its default."""
    with Store(db) as store:
        ours = [one for one in store.targets() if one.runs_ours]
        if store.targets() and not ours:
            raise InputError("the results are imported or a library's, so we do not have their kernels")
        target = one_device(ours, scope.device)
        table = Table.from_store(store, target, scope.limits)
    known = [*table.own, *loaded_names()]
    return table.limited_to([one_of("method", name, known) for name in scope.methods])


def _with_winners(store: Store, scope: Scope) -> list[DeviceResults]:
    devices = [found for found in gather(store, scope) if any(one.winner for one in found.by_layer)]
    if not devices:
        raise InputError("no layer has a winner within these limits and methods; `tuner report` says why")
    return devices


def _table(results: DeviceResults, scope: Scope) -> Table:
    found, target = results.by_layer, results.target
    if lost := sum(not result.winner for result in found):
        warnings.warn(f"{results.label}: {counted(lost, 'layer')} left out, with no winner", stacklevel=2)
    if stale := sum(result.stale for result in found):
        advice = "`tuner check --update` or a sweep measures them again"
        warnings.warn(f"{results.label}: {counted(stale, 'winner')} stale; {advice}", stacklevel=2)
    rule = derive_rule(results)
    table = Table.from_results(found, target, scope.limits, rule, results.methods if scope.methods else ())
    networks: dict[Layer, list[str]] = {}
    for network in results.networks if target.imported else ():
        for layer in dict.fromkeys(network.layers):
            networks.setdefault(layer, []).append(network.name.removeprefix(IMPORTED_SET))
    return replace(table, networks=networks)
