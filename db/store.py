"""Where a sweep keeps its results."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache, partial
from typing import Any
from uuid import uuid4

import sqlalchemy as sa

from tuner.closing import Closing
from tuner.db import queries, rows, schema
from tuner.db.backend.database import Database
from tuner.db.freshness import OUTDATED, is_current
from tuner.db.history import PastTrial, searches, trial_rows
from tuner.db.model_timing import ModelTiming
from tuner.db.records import Finalist, ImportedTime, Past, Trial
from tuner.db.writes import add_round, put_network, put_problem
from tuner.errors import Status
from tuner.kernels.choosing.conditions import OwnMethod
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.network import Network
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.problem import Problem, StepProblem
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import code_hash
from tuner.kernels.methods.registry import find_method, loaded_names
from tuner.kernels.problems.plans import (
    has_our_method,
)

_INSERT_MARK = schema.running.insert()


class Store(Closing):
    """A database of results, by path or SQLAlchemy URL. Use it from one thread.

    Raises InputError, and leaves the file alone, if it is not ours, is newer than this release, or is
    missing without `create`. Any call raises StorageError if the database is locked, read-only or full.
    """

    def __init__(self, db: str | os.PathLike[str], *, create: bool = False) -> None:
        self._database = Database(db, create=create)
        self._written_ids: dict[Target | Problem, int] = {}
        self._insert_trial = self._database.insert(schema.trials).on_conflict_do_nothing()

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def together(self, *, durable: bool = False) -> Iterator[sa.Connection]:
        """The calls within it are one commit, which costs little more than the commit of one."""
        try:
            with self._database.transaction(write=True, durable=durable) as connection:
                yield connection
        except BaseException:
            self._written_ids.clear()  # their rows may have been rolled back
            raise

    def add_network(self, network: Network) -> None:
        """Replaces any network of the same name. Results belong to problems, and stay."""
        with self.together() as connection:
            put_network(self._database, network, partial(self._add_problem, connection))

    def add_trial(self, target: Target, trial: Trial) -> None:
        """Commits at once, and clears the trial's running mark. A UUID is stored once."""
        with self.together() as connection:
            self._add_trial(connection, target, trial)
            _delete(connection, schema.running, trial_uuid=trial.uuid)

    def mark_running(self, target: Target, trial: Trial, boot_id: str) -> None:
        """Notes on the disk itself what is about to be launched, in place of that unit's last mark."""
        with self.together(durable=True) as connection:
            _delete(connection, schema.running, host=trial.host, unit=trial.unit)
            problem = trial.problem
            named = (
                {"layer": problem.to_columns()} if isinstance(problem, Layer) else {"step": problem.to_data()}
            )
            mark = {
                "host": trial.host,
                "unit": trial.unit,
                "device_id": self._add_device(connection, target),
                "trial_uuid": trial.uuid,
                "trial": rows.trial_values(trial) | named,
                "boot_id": boot_id,
            }
            connection.execute(_INSERT_MARK, mark)

    def take_running(self, target: Target, host: str, unit: str) -> tuple[Trial, str] | None:
        """Removes and returns the trial that a sweep left marked as running, with its boot id."""
        with self.together() as connection:
            place = {"device_id": self._add_device(connection, target), "host": host, "unit": unit}
            mark = connection.execute(sa.select(schema.running).filter_by(**place)).first()
            if mark is None:
                return None
            _delete(connection, schema.running, **place)
        # An older schema's mark lacks these.
        stored = {"origin": ""} | dict.fromkeys(("device_us", "device_spread_us", "gpu_mhz")) | mark.trial
        if "step" in stored:
            return rows.read_trial(stored, StepProblem.from_data(stored["step"])), mark.boot_id
        return rows.read_trial(stored, Layer.from_columns(stored["layer"])), mark.boot_id

    def clear_running(self, host: str, unit: str) -> None:
        with self.together() as connection:
            _delete(connection, schema.running, host=host, unit=unit)

    def set_finalists(self, target: Target, problem: Problem, finalists: Sequence[Finalist]) -> None:
        """Stores one interleaved round as the problem's current one. Earlier rounds stay as history."""
        with self.together() as connection:
            self._database.take_turn()
            for finalist in finalists:
                self._add_trial(connection, target, finalist.trial)
            owners = self._add_owners(connection, target, problem)
            add_round(connection, owners | {"uuid": str(uuid4())}, finalists)

    def add_imported(self, times: Iterable[ImportedTime]) -> None:
        """Stores times measured elsewhere, each in place of an earlier one."""
        with self.together() as connection:
            for target, problem, method, time_us, params in times:
                key = {"problem_id": self._add_problem(connection, problem), "method": method}
                self._replace(schema.imported_times, target, key, {"time_us": time_us, "params": params})

    def set_own_method(self, target: Target, name: str, method: OwnMethod) -> None:
        self._replace(schema.own_methods, target, {"name": name}, asdict(method))

    def set_rule(self, target: Target, fast_math: bool, trees: Mapping[str, Any]) -> None:
        self._replace(schema.rules, target, {"fast_math": fast_math}, {"trees": trees})

    def set_model_timing(self, target: Target, timing: ModelTiming) -> None:
        key = {"key": timing.key, "limits": asdict(timing.limits)}
        self._replace(schema.model_timings, target, key, {"timing": timing.to_data()})

    def model_timings(self, target: Target, limits: Limits, *, exact: bool = False) -> list[ModelTiming]:
        """Returns each model's timing under these limits: the last driver's, or if `exact`, this one's."""
        device = target.identity if exact else target.model
        query = (
            sa.select(schema.model_timings.c.timing)
            .join(schema.devices)
            .filter_by(**dict(zip(rows.DEVICE_KEY, device, strict=False)))
            .order_by(schema.devices.c.last_use, schema.model_timings.c.key)
        )
        with self._database.transaction() as connection:
            found = map(ModelTiming.from_data, connection.scalars(query))
            return list({one.key: one for one in found if one.limits == limits}.values())

    def set_peak_rates(self, target: Target, peak_rates: Mapping[str, float]) -> None:
        with self.together() as connection:
            self._database.take_turn()
            device = schema.devices.update().filter_by(id=self._add_device(connection, target))
            connection.execute(device.values(ceilings=dict(peak_rates)))

    def peak_rates(self, target: Target) -> dict[str, float]:
        """Returns the rates of this device under this very driver, or nothing if none are stored."""
        query = sa.select(schema.devices.c.ceilings).filter_by(**rows.device_key(target))
        with self._database.transaction() as connection:
            return connection.scalar(query) or {}

    def trials(self, target: Target, problem: Problem, method: str) -> list[Trial]:
        """Returns the trials that are not stale, oldest first."""
        return [trial for trial in self.every_trial(target, problem, method) if is_current(trial, target)]

    def every_trial(self, target: Target, problem: Problem, method: str) -> list[Trial]:
        with self._database.transaction() as connection:
            owned = self._owned(connection, schema.trials, target, problem)
            query = sa.select(schema.trials).where(owned).filter_by(method=method).order_by("id")
            return [rows.read_trial(row, problem) for row in connection.execute(query).mappings()]

    def finalists(self, target: Target, problem: Problem) -> list[Finalist]:
        """Returns the finalists of the current round that are not stale."""
        return [finalist for finalist in self._round(target, problem) if is_current(finalist.trial, target)]

    def failed_finalists(self, target: Target, problem: Problem) -> dict[str, list[Outcome]]:
        """Returns, by UUID, how finalists failed since they last ran. Being inaccurate is no failure."""
        finalists = schema.finalists.c
        failures: dict[str, list[Outcome]] = {}
        with self._database.transaction() as connection:
            query = (
                sa.select(schema.trials.c.uuid, finalists.status, finalists.message)
                .select_from(schema.rounds.join(schema.finalists).join(schema.trials))
                .where(self._owned(connection, schema.rounds, target, problem))
                .order_by(schema.rounds.c.id)
            )
            for uuid, status, message in connection.execute(query):
                outcome, earlier = Outcome(status=Status(status), message=message), failures.get(uuid, [])
                # What was wrong once stays so, whatever a round from another database says.
                failures[uuid] = (
                    [o for o in earlier if o.status is Status.WRONG] if outcome.ran else [*earlier, outcome]
                )
        return {uuid: outcomes for uuid, outcomes in failures.items() if outcomes}

    def past(self, target: Target, problem: Problem, methods: Iterable[str]) -> Past:
        with self._database.transaction() as connection:
            every = {method: self.every_trial(target, problem, method) for method in methods}
            last = self._round(target, problem)
            current = [finalist for finalist in last if is_current(finalist.trial, target)]
            if not last:
                drivers = [
                    one for one in queries.targets_by_id(connection).values() if one.model == target.model
                ]
                last = next(filter(None, (self._round(one, problem) for one in reversed(drivers))), [])
            stale = [finalist for finalist in last if finalist not in current]
            failures = self.failed_finalists(target, problem)
        trials = {method: [one for one in own if is_current(one, target)] for method, own in every.items()}
        # Trials that have outlived an edit are noted as today's, so that their plans are compared only once.
        others = (name for name in every if not has_our_method(problem, name, target))
        hashes = {one.uuid: OUTDATED for name in others for one in every[name]}
        hashes |= {one.uuid: code_hash() for own in trials.values() for one in own}
        stored = (one for own in every.values() for one in own)
        if changed := [one.uuid for one in stored if hashes.get(one.uuid, one.code_hash) != one.code_hash]:
            update = schema.trials.update().where(schema.trials.c.uuid == sa.bindparam("changed"))
            with self.together() as connection:
                connection.execute(update, [{"changed": one, "code_hash": hashes[one]} for one in changed])
        return Past(trials, current, failures, stale)

    def winners(self) -> list[tuple[Target, Problem, str, Params]]:
        """Returns each method's fastest passing finalist for every device and problem, stale or not."""
        with self._database.transaction() as connection:
            return queries.winners(connection)

    def targets(self) -> list[Target]:
        """Returns each device model that has results, under the driver that it was last swept with."""
        with self._database.transaction() as connection:
            return queries.present_targets(connection)

    def drivers(self) -> list[Target]:
        """Returns each device model under each driver that has results, the most recently used last."""
        with self._database.transaction() as connection:
            return queries.used_targets(connection)

    def networks(self) -> list[Network]:
        with self._database.transaction() as connection:
            return queries.networks(connection)

    def evidence(self, target: Target) -> list[queries.Evidence]:
        """Returns what is known of each problem on this device model, stale or not."""
        with self._database.transaction() as connection:
            return queries.evidence(connection, target)

    def history(self, target: Target) -> list[tuple[Problem, str, list[PastTrial]]]:
        """Returns the trials of each problem and method under this driver, stale or not, oldest first."""
        with self._database.transaction() as connection:
            return searches(connection, _id_of(connection, schema.devices, rows.device_key(target)))

    def trial_rows(self, target: Target) -> list[dict[str, Any]]:
        with self._database.transaction() as connection:
            return trial_rows(connection, _id_of(connection, schema.devices, rows.device_key(target)))

    def rule(self, target: Target, fast_math: bool) -> Mapping[str, Any]:
        """Returns the trees last stored for this device model; empty if there are none."""
        query = (
            sa.select(schema.rules.c.trees)
            .filter_by(fast_math=fast_math)
            .join(schema.devices)
            .filter_by(**dict(zip(rows.DEVICE_KEY, target.model, strict=False)))
            .order_by(schema.devices.c.last_use.desc())
        )
        with self._database.transaction() as connection:
            return connection.scalar(query) or {}

    def _round(self, target: Target, problem: Problem) -> list[Finalist]:
        with self._database.transaction() as connection:
            query = queries.current_finalists(self._owned(connection, schema.rounds, target, problem))
            return [rows.read_finalist(row, problem) for row in connection.execute(query).mappings()]

    def _replace(self, table: sa.Table, target: Target, key: dict[str, Any], values: dict[str, Any]) -> None:
        """Stores a row of the device's in place of the one with that key."""
        with self.together() as connection:
            self._database.take_turn()
            key = key | {"device_id": self._add_device(connection, target)}
            _delete(connection, table, **key)
            connection.execute(table.insert(), key | values)

    def _add_trial(self, connection: sa.Connection, target: Target, trial: Trial) -> None:
        owners = self._add_owners(connection, target, trial.problem)
        ours = has_our_method(trial.problem, trial.method, target)
        if not target.library and not ours and trial.method in loaded_names():
            self.set_own_method(target, trial.method, OwnMethod(find_method(trial.method).file))
        connection.execute(self._insert_trial, owners | rows.trial_values(trial))

    def _add_owners(self, connection: sa.Connection, target: Target, problem: Problem) -> dict[str, Any]:
        device_id, problem_id = self._add_device(connection, target), self._add_problem(connection, problem)
        return {"device_id": device_id, "problem_id": problem_id, "stored_at": time.time()}

    def _add_device(self, connection: sa.Connection, target: Target) -> int:
        """The first write for a target also makes its driver the present one."""
        if target not in self._written_ids:
            self._database.take_turn()
            last_use = connection.scalar(sa.select(sa.func.max(schema.devices.c.last_use))) or 0
            self._written_ids[target] = self._database.put(
                schema.devices, rows.device_key(target), target=asdict(target), last_use=last_use + 1
            )
        return self._written_ids[target]

    def _add_problem(self, connection: sa.Connection, problem: Problem) -> int:
        if problem not in self._written_ids:
            self._written_ids[problem] = put_problem(self._database, problem)
        return self._written_ids[problem]

    def _owned(
        self, connection: sa.Connection, table: sa.Table, target: Target, problem: Problem
    ) -> sa.ColumnElement[bool]:
        """Returns the condition for a device's and problem's rows of `table`. It adds neither of them."""
        known = self._written_ids
        device_id = known.get(target) or _id_of(connection, schema.devices, rows.device_key(target))
        problem_id = known.get(problem) or _id_of(connection, schema.problems, rows.problem_key(problem))
        if device_id is None or problem_id is None:
            return sa.false()
        return sa.and_(table.c.device_id == device_id, table.c.problem_id == problem_id)


def _id_of(connection: sa.Connection, table: sa.Table, key: Mapping[str, Any]) -> int | None:
    found: int | None = connection.scalar(sa.select(table.c.id).filter_by(**key))
    return found


def _delete(connection: sa.Connection, table: sa.Table, **key: Any) -> None:
    connection.execute(_deletion(table, *key), key)


@cache
def _deletion(table: sa.Table, *columns: str) -> sa.Delete:
    """Building a statement costs more than running it, and each trial needs two."""
    return table.delete().where(*(table.c[name] == sa.bindparam(name) for name in columns))
