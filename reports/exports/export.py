"""`tuner export`."""

import os
import warnings
from pathlib import Path

from tuner.db.devices import one_device
from tuner.db.store import Store
from tuner.db.table import Table
from tuner.kernels.errors import InputError
from tuner.kernels.layer import one_of
from tuner.reports.columns import counted
from tuner.reports.exports import code, t4
from tuner.reports.findings import Findings, Scope, gather
from tuner.reports.output import write_files
from tuner.reports.selection import derive_rule

FORMATS = ("json", "python", "c", "t4")


def export_text(db: str | os.PathLike[str], scope: Scope, format_: str) -> str:
    """A table as `json`, `python` or `c`. Its rule is fitted to the scope's limits and methods."""
    format_ = one_of("format", format_, FORMATS[:-1])
    with Store(db) as store:
        if format_ == "json":
            one_device(store.targets(), scope.device)
        devices = [
            findings for findings in gather(store, scope) if any(one.winner for one in findings.standings)
        ]
    if not devices:
        raise InputError("no layer has a winner within these limits and methods; `tuner report` says why")
    tables = [_table(findings, scope) for findings in devices]
    return tables[0].to_json() if format_ == "json" else code.generate(format_, devices, tables)


def export_t4(db: str | os.PathLike[str], scope: Scope, folder: Path) -> None:
    with Store(db) as store:
        write_files(folder, t4.files(store, gather(store, scope)))


def _table(findings: Findings, scope: Scope) -> Table:
    found, target = findings.standings, findings.target
    if lost := sum(not standing.winner for standing in found):
        warnings.warn(f"{findings.label}: {counted(lost, 'layer')} left out, with no winner", stacklevel=2)
    if stale := sum(standing.stale for standing in found):
        warnings.warn(f"{findings.label}: {counted(stale, 'winner')} stale; sweep again", stacklevel=2)
    rule = derive_rule(findings)
    return Table.from_standings(found, target, scope.limits, rule, findings.methods if scope.methods else ())
