"""Reads every stored trial, for pandas and for Optuna."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tuner.db.backend.address import or_default
from tuner.db.devices import device_label, matching_devices, networks_of, one_device
from tuner.db.freshness import OUTDATED
from tuner.db.store import Store
from tuner.errors import InputError, Status
from tuner.kernels.core.layer import COLUMNS, Layer, one_of
from tuner.kernels.core.network import distinct
from tuner.kernels.core.problem import Problem
from tuner.kernels.core.target import Target
from tuner.paths import without_folders
from tuner.reports.analysis.frames import STEP_COLUMNS, problem_columns
from tuner.reports.analysis.names import full_description
from tuner.results.devices import Scope

if TYPE_CHECKING:
    from tuner.kernels.own.kernel_method import KernelMethod
    from tuner.search import Study
    from tuner.search.studies import StoredSearch

TrialRow = dict[str, Any]

_TIMES = ("time_us", "spread_us", "device_us", "error", "gpu_mhz")
_FACTS = ("status", *_TIMES, "workspace_bytes", "is_default", "cropped", "outdated", "message")
_COLUMNS = ("device", "driver", "name", *COLUMNS, "method", "number", *_FACTS, "stored_at", *STEP_COLUMNS)


def read_trials(db: str | os.PathLike[str] | None = None, device: str | None = None) -> pd.DataFrame:
    """Returns one row for each trial, the oldest first. Each parameter has a column `params_NAME`."""
    return trial_frame(db, Scope(device=device))


def read_study(
    db: str | os.PathLike[str] | None,
    layer: Layer | str,
    method: "str | KernelMethod",
    device: str | None = None,
) -> "Study":
    """Returns the search of one method on one layer, as a study in memory. `device` picks among several.

    For a step of a model, `layer` is its key, as in the column `step` of `read_trials`.
    """
    from tuner.search.studies import as_study

    if not isinstance(layer, Layer | str):
        raise InputError(f"read_study takes a Layer or a step's key, not {type(layer).__name__}")
    with Store(or_default(db)) as store:
        target = one_device([one for one in store.targets() if not one.imported], device)
        rows = [row for row in _rows(store, target) if _identity(row["problem"]) == layer]
    if not rows:
        wanted = layer.describe() if isinstance(layer, Layer) else f"a step with the key {layer!r}"
        raise InputError(f"{target.name} has no trial of {wanted}")
    name = one_of("method", getattr(method, "name", method), [*dict.fromkeys(row["method"] for row in rows)])
    return as_study(_search(target, [row for row in rows if row["method"] == name]))


def trial_frame(db: str | os.PathLike[str] | None, scope: Scope) -> pd.DataFrame:
    with Store(or_default(db)) as store:
        rows = [row for _, own in _within(store, scope, every_driver=True) for row in own]
    columns = {problem: problem_columns(problem) for problem in {row["problem"] for row in rows}}
    frame = pd.DataFrame([row | columns[row["problem"]] for row in rows], columns=list(_COLUMNS))
    frame = frame.astype(dict.fromkeys(_TIMES, float))
    frame["stored_at"] = pd.to_datetime(frame["stored_at"], unit="s", utc=True).dt.round("ms")
    params = pd.DataFrame([row["params"] for row in rows], index=frame.index).add_prefix("params_")
    return frame.join(params)


def optuna_storage(db: str, scope: Scope) -> bytes:
    """Returns a SQLite file with a study for each device, problem and method."""
    from tuner.search.studies import write_storage

    searches = []
    with Store(db) as store:
        for target, rows in _within(store, scope, every_driver=False):
            by_search = defaultdict(list)
            for row in rows:
                by_search[row["problem"], row["method"]].append(row)
            searches += [_search(target, own) for own in by_search.values()]
    if not searches:
        raise InputError("there is no trial to export; `tuner sweep` measures some")
    with tempfile.TemporaryDirectory() as folder:
        write_storage(Path(folder, "studies.db"), searches)
        return Path(folder, "studies.db").read_bytes()


def _identity(problem: Problem) -> Layer | str:
    return problem if isinstance(problem, Layer) else problem.key


def _within(store: Store, scope: Scope, *, every_driver: bool) -> Iterator[tuple[Target, list[TrialRow]]]:
    present = matching_devices(store.targets(), scope.device)
    models = {target.model for target in present}
    found = {
        one: _rows(store, one)
        for one in (store.drivers() if every_driver else present)
        if one.model in models
    }
    tried = [*dict.fromkeys(row["method"] for rows in found.values() for row in rows)]
    methods = [one_of("method", name, tried) for name in scope.methods if tried] or tried
    for target, rows in found.items():
        yield target, [row for row in rows if row["method"] in methods]


def _rows(store: Store, target: Target) -> list[TrialRow]:
    """A trial is `outdated` if a later sweep of its problem and method found that its kernel had changed."""
    networks = networks_of(target, store.networks())
    names = {one: one.name for one in distinct(one for network in networks for one in network.problems)}
    about = {"device": device_label(target, store.targets()), "driver": target.driver}
    rows, counts = store.trial_rows(target), defaultdict[object, int](int)
    latest = {
        (row["problem"], row["method"]): row["code_hash"] for row in rows if row["code_hash"] != OUTDATED
    }
    for row in rows:
        search = row["problem"], row["method"]
        row |= about | {"name": names.get(row["problem"], ""), "number": counts[search]}
        row["message"] = without_folders(row["message"])
        row["outdated"] = row["code_hash"] != latest.get(search)
        counts[search] += 1
    return rows


def _search(target: Target, rows: list[TrialRow]) -> "StoredSearch":
    """On a GPU, the clock time of a small layer is that of its launch, so the device's time is the value."""
    from tuner.search.studies import StoredSearch, StoredTrial

    first, rows = rows[0], [row for row in rows if row["params"] and not row["outdated"]]
    passed = [row for row in rows if row["status"] == Status.OK]
    on_device = target.kind == "gpu" and passed and all(row["device_us"] for row in passed)
    objective = "device_us" if on_device else "time_us"
    trials = [
        StoredTrial(
            row["params"],
            row[objective] if row["status"] == Status.OK else None,
            datetime.fromtimestamp(row["stored_at"]),
            {name: value for name in _FACTS if (value := _plain(row[name])) is not None},
        )
        for row in rows
    ]
    problem = first["problem"]
    about = {name: first[name] for name in ("device", "driver", "name", "method")} | problem_columns(problem)
    name = f"{first['method']}, {full_description(problem)}, {first['device']}"
    return StoredSearch(name, objective, about, trials)


def _plain(value: Any) -> Any:
    """JSON has no infinity, which is the error of a kernel that left output unwritten."""
    return None if value == float("inf") else value
