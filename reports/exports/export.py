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
from tuner.kernels.core.problem import StepProblem
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import loaded_names
from tuner.reports.exports import code, t4
from tuner.reports.exports.bundle import CheckChoices, write_bundle
from tuner.reports.output import write_files
from tuner.reports.wording import counted
from tuner.results.devices import DeviceResults, Scope, gather
from tuner.selection.derive import derive_rule
from tuner.table.baseline import chosen_table, given_table, open_results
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
    given, scope = given_table(db, scope)
    with open_results(db) as store:
        if format_ == "json":
            one_device(store.targets(), scope.device)
            return _table(_with_winners(store, scope)[0], scope, given).to_json()
        devices = _with_layers(store, scope, f"--format {format_}")
    return code.generate(format_, devices, [_table(results, scope, given) for results in devices])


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
    given, scope = given_table(db, scope)
    with open_results(db) as store:
        device_to_bundle(store.targets(), scope.device)
        (chosen,) = _with_layers(store, scope, "a bundle without --whole")
        everything = _with_winners(store, replace(scope, sets=()))[0].parts[-1] if scope.sets else chosen
    table = _table(everything, scope, given)
    won = {result.layer: None for result in chosen.by_layer if result.winner}
    named = [layer for network in chosen.networks for layer in network.layers if layer in won]
    write_bundle(table, [*named, *(replace(layer, name="") for layer in won), *wanted], folder, check)


def kernel_table(db: str | os.PathLike[str], scope: Scope) -> Table:
    """Returns one device's table, whatever it has measured. A method with no result gets its default."""

    def with_kernels(targets: Sequence[Target]) -> Target:
        ours = [one for one in targets if one.runs_ours]
        if targets and not ours:
            raise InputError("the results are imported or a library's, so we do not have their kernels")
        return one_device(ours, scope.device)

    table = chosen_table(db, scope.limits, with_kernels)
    known = [*table.own, *loaded_names()]
    return table.limited_to([one_of("method", name, known) for name in scope.methods])


def _with_winners(store: Store, scope: Scope) -> list[DeviceResults]:
    devices = [found for found in gather(store, scope) if any(one.winner for one in found.by_problem)]
    if not devices:
        raise InputError("no layer has a winner within these limits and methods; `tuner report` says why")
    return devices


def _with_layers(store: Store, scope: Scope, export: str) -> list[DeviceResults]:
    """Leaves out the steps, since a fused convolution's time and check say nothing sure of its bare layer."""
    devices = _with_winners(store, scope)
    layers = [found.parts[-1] for found in devices if any(one.winner for one in found.by_layer)]
    whole = "`tuner export MODEL --whole --format bundle -o FOLDER` exports a model with its steps"
    if not layers:
        raise InputError(
            f"{export} holds layers, and only the steps of models have winners here. {whole}, and "
            "`tuner sweep MODEL --as-written` tunes its layers"
        )
    if steps := sum(len(found.by_step) for found in devices):
        warnings.warn(
            f"{export} holds only layers, so it leaves out {counted(steps, 'step')}; {whole}", stacklevel=2
        )
    return layers


def _table(results: DeviceResults, scope: Scope, given: Table | None) -> Table:
    """A given table keeps its winners and its rule, which were picked from more than it holds."""
    found, target = results.by_problem, results.target
    if lost := sum(not result.winner for result in found):
        warnings.warn(
            f"{results.label}: {counted(lost, results.noun)} left out, with no winner", stacklevel=2
        )
    if stale := sum(result.stale for result in found):
        advice = "`tuner check --update` or a sweep measures them again"
        warnings.warn(f"{results.label}: {counted(stale, 'winner')} stale; {advice}", stacklevel=2)
    methods = results.methods if scope.methods else ()
    if given:
        if given.methods and (lacking := set(methods) - set(given.methods)):
            raise InputError(f"the table was exported without {min(lacking)}; name the database with --db")
        return replace(given.limited_to(methods), rule=derive_rule(results)) if methods else given
    found = sorted(found, key=lambda one: one.problem.key if isinstance(one.problem, StepProblem) else "")
    table = Table.from_results(found, target, scope.limits, derive_rule(results), methods, results.models)
    networks: dict[Layer, list[str]] = {}
    for network in results.networks if target.imported else ():
        for layer in dict.fromkeys(network.layers):
            networks.setdefault(layer, []).append(network.name.removeprefix(IMPORTED_SET))
    return replace(table, networks=networks)
