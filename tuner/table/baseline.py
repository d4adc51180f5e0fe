"""An exported table can stand for a database: as a baseline, and as the source of another export."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tuner.db.backend.address import is_url
from tuner.db.backend.database import is_database
from tuner.db.records import Finalist, ImportedTime, Trial
from tuner.db.store import Store
from tuner.errors import InputError, Status
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.problem import Problem
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import loaded_names
from tuner.kernels.problems.plans import current_plan
from tuner.results.devices import Scope
from tuner.table.choice import Choice
from tuner.table.table import Table


def is_table(name: str | os.PathLike[str]) -> bool:
    """Accepts any file that is named as JSON or starts like it. Reading it tells what is wrong with it."""
    path = Path(name)
    if is_url(os.fspath(name)) or not path.is_file() or not path.stat().st_size or is_database(path):
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".json" or b"{" in file.read(64).lstrip()[:4]


def limits_of(name: str | os.PathLike[str], given: Limits) -> Limits:
    """A table's own limits hold, unless the user has given others."""
    return Table.load(name).limits if is_table(name) and given == Limits() else given


def table_in(name: str | os.PathLike[str], given: Limits) -> Table | None:
    """Returns None for a database. A table keeps no errors, so other limits cannot be applied to it."""
    if not is_table(name):
        return None
    table = Table.load(name)
    if given not in (Limits(), table.limits):
        raise InputError(
            f"{name} is a table, whose winners were picked within its own limits; "
            "leave the limits out, or name the database with --db"
        )
    return table


def given_table(name: str | os.PathLike[str], scope: Scope) -> tuple[Table | None, Scope]:
    """Returns the table that stands for the database, if one does, and the scope within its limits."""
    table = table_in(name, scope.limits)
    return table, replace(scope, limits=table.limits) if table else scope


def chosen_table(
    name: str | os.PathLike[str], limits: Limits, choose: Callable[[Sequence[Target]], Target]
) -> Table:
    """Returns the table of the device that is chosen among a database's, or accepted as a table's own."""
    if table := table_in(name, limits):
        choose([table.target])
        return table
    with Store(name) as store:
        return Table.from_store(store, choose(store.targets()), limits)


def open_results(name: str | os.PathLike[str]) -> Store:
    """A table becomes a database in memory."""
    if not is_table(name):
        return Store(name)
    table, store = Table.load(name), Store("sqlite://", create=True)
    target = table.target
    with store.together(durable=False):
        if target.imported:
            store.add_imported(
                ImportedTime(target, layer, one.method, one.time_us or 0, one.params)
                for layer, choices in table.measured.items()
                for one in choices
            )
        else:
            found: list[tuple[Problem, Sequence[Choice]]] = [*table.measured.items(), *table.steps.items()]
            for problem, choices in found:
                store.set_finalists(target, problem, [_finalist(table, problem, one) for one in choices])
        for timing in table.models.values():
            store.set_model_timing(target, timing)
        for method in table.own.keys() - loaded_names():
            store.set_own_method(target, method, replace(table.own[method], applies=()))
    return store


def _finalist(table: Table, problem: Problem, choice: Choice) -> Finalist:
    plan = current_plan(problem, choice.method, choice.params, table.target)
    trial = Trial(
        problem=problem,
        method=choice.method,
        params=choice.params,
        outcome=_outcome(choice),
        plan_hash=choice.plan_hash,
        code_hash="" if choice.stale else table.code_hash,
        workspace_bytes=plan.workspace_bytes if plan else 0,
    )
    return Finalist(trial, trial.outcome)


def _outcome(choice: Choice) -> Outcome:
    """A table keeps no errors: all its results were within its limits."""
    times = {
        name: getattr(choice, name) for name in ("time_us", "spread_us", "device_us", "device_spread_us")
    }
    return Outcome(status=Status.OK, error=0.0, **times)
