"""An exported table can stand for a database, as the baseline of `tuner check` and `tuner compare`."""

import os
from dataclasses import replace
from pathlib import Path

from tuner.db.backend.address import is_url
from tuner.db.backend.database import is_database
from tuner.db.records import Finalist, ImportedTime, Trial
from tuner.db.store import Store
from tuner.errors import Status
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.methods.registry import loaded_names
from tuner.kernels.methods.stored_params import plan_today
from tuner.table.choice import Choice
from tuner.table.table import Table


def is_table(name: str | os.PathLike[str]) -> bool:
    """Accepts any file that is no database and not empty. Reading it tells what is wrong with it."""
    path = Path(name)
    return (
        not is_url(os.fspath(name)) and path.is_file() and path.stat().st_size > 0 and not is_database(path)
    )


def limits_of(name: str | os.PathLike[str], given: Limits) -> Limits:
    """A table's own limits hold, unless the user has given others."""
    return Table.load(name).limits if is_table(name) and given == Limits() else given


def open_results(name: str | os.PathLike[str]) -> Store:
    """A table becomes a database in memory."""
    if not is_table(name):
        return Store(name)
    table, store = Table.load(name), Store("sqlite://", create=True)
    target = table.target
    with store.together(durable=False):
        for layer, choices in table.measured.items():
            if target.imported:
                store.add_imported(
                    ImportedTime(target, layer, c.method, c.time_us or 0, c.params) for c in choices
                )
                continue
            trials = []
            for choice in choices:
                plan = plan_today(layer, choice.method, choice.params, target)
                trials.append(
                    Trial(
                        problem=layer,
                        method=choice.method,
                        params=choice.params,
                        outcome=_outcome(choice),
                        plan_hash=choice.plan_hash,
                        code_hash="" if choice.stale else table.code_hash,
                        workspace_bytes=plan.workspace_bytes if plan else 0,
                    )
                )
            store.set_finalists(target, layer, [Finalist(one, one.outcome) for one in trials])
        for method in table.own.keys() - loaded_names():
            store.set_own_method(target, method, replace(table.own[method], applies=()))
    return store


def _outcome(choice: Choice) -> Outcome:
    """A table keeps no errors: all its results were within its limits."""
    times = {
        name: getattr(choice, name) for name in ("time_us", "spread_us", "device_us", "device_spread_us")
    }
    return Outcome(status=Status.OK, error=0.0, **times)
