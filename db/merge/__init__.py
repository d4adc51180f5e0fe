"""Folding databases into one. Rows are matched by UUID or natural key, so a second merge adds nothing."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sa

from tuner.db import queries, rows, schema
from tuner.db.backend.database import Database
from tuner.db.backend.location import locate
from tuner.db.merge.rounds import Pick, Rounds
from tuner.db.writes import put_network, put_problem
from tuner.errors import InputError
from tuner.kernels.core.network import Network

_BATCH = 500  # trials in memory at once


@dataclass
class Added:
    """Counts what one source brought to a merge."""

    source: str
    trials: int = 0
    known: int = 0  # trials that were there before
    rounds: int = 0
    imported_times: int = 0
    models: set[tuple[str, str, int]] = field(default_factory=set)  # of devices whose results changed


def merge(db: str | os.PathLike[str], sources: Sequence[str | os.PathLike[str]], pick: Pick) -> list[Added]:
    """Folds in all of the sources or, after an error, none. A source that is `db` itself is passed over."""
    home = locate(os.fspath(db), create=True).path
    others = [one for one in sources if home is None or locate(os.fspath(one)).path != home]
    for source in others:  # before `db` is made
        Database(source, create=False, read_only=True).close()
    added = []
    with Database(db, create=True) as into, into.transaction(write=True, durable=True) as writing:
        into.take_turn()
        for source in others:
            with (
                Database(source, create=False, read_only=True) as database,
                database.transaction() as reading,
            ):
                origin = str(database.location.path or database.label)
                try:
                    added.append(_Fold(reading, into, writing, origin).run(Added(database.label), pick))
                except (KeyError, TypeError, ValueError) as error:
                    raise InputError(
                        f"{database.label} is damaged: a row cannot be read ({error})"
                    ) from error
    return added


class _Fold:
    def __init__(self, reading: sa.Connection, into: Database, writing: sa.Connection, origin: str) -> None:
        self._reading, self._into, self._writing, self._origin = reading, into, writing, origin
        self._targets = queries.targets_by_id(reading)
        self._problems = queries.problems_by_id(reading)
        # The ids here, by the source's.
        self._device_ids = self._devices()
        self._problem_ids = {key: put_problem(into, problem) for key, problem in self._problems.items()}

    def run(self, added: Added, pick: Pick) -> Added:
        self._networks()
        self._trials(added)
        self._rounds(added, pick)
        self._imported_times(added)
        self._own_methods()
        self._model_timings()
        return added

    def _devices(self) -> dict[int, int]:
        """A driver that is new here becomes the present one only if it was used after the one that is."""
        devices = schema.devices.c
        ours = queries.targets_by_id(self._writing)
        known = {target.identity: key for key, target in ours.items()}
        present = {target.model: target for target in ours.values()}
        order = {target.identity: at for at, target in enumerate(self._targets.values())}
        ids = {}
        for key, target in self._targets.items():
            row = self._reading.execute(sa.select(schema.devices).filter_by(id=key)).one()
            if target.identity in known:
                ids[key] = known[target.identity]
                if row.ceilings:
                    lacking = schema.devices.update().filter_by(id=ids[key], ceilings={})
                    self._writing.execute(lacking.values(ceilings=row.ceilings))
                continue
            rival = present.get(target.model)
            if rival is None:
                later = True
            elif rival.identity in order:
                later = order[target.identity] > order[rival.identity]
            else:  # nothing but the clocks can tell
                later = _last_stored(self._reading, key) > _last_stored(self._writing, known[rival.identity])
            edge = sa.func.max(devices.last_use) + 1 if later else sa.func.min(devices.last_use) - 1
            last_use = self._writing.scalar(sa.select(edge)) or 0
            values = {"target": row.target, "ceilings": row.ceilings, "last_use": last_use}
            ids[key] = self._into.put(schema.devices, rows.device_key(target), **values)
        return ids

    def _networks(self) -> None:
        """Where a name stands for other problems here, the source's network gets its origin added to it."""
        ours = {network.name: network for network in queries.networks(self._writing)}
        problem_ids = {problem: self._problem_ids[key] for key, problem in self._problems.items()}
        for network in queries.networks(self._reading):
            namesakes = (
                one for name, one in ours.items() if f"{name} (from ".startswith(f"{network.name} (from ")
            )
            if all(_contents(one) != _contents(network) for one in namesakes):
                name = f"{network.name} (from {self._origin})" if network.name in ours else network.name
                put_network(self._into, replace(network, name=name), problem_ids.__getitem__)

    def _trials(self, added: Added) -> None:
        trials = schema.trials.c
        stream = sa.select(schema.trials).order_by("id").execution_options(yield_per=_BATCH)
        for batch in self._reading.execute(stream).mappings().partitions():
            uuids = [row["uuid"] for row in batch]
            known = set(self._writing.scalars(sa.select(trials.uuid).where(trials.uuid.in_(uuids))))
            new = [row for row in batch if row["uuid"] not in known]
            if new:
                insert = self._into.insert(schema.trials).on_conflict_do_nothing()
                self._writing.execute(insert, [self._moved(row) for row in new])
            added.trials += len(new)
            added.known += len(known)
            added.models |= {self._targets[row["device_id"]].model for row in new}

    def _rounds(self, added: Added, pick: Pick) -> None:
        owners = sa.select(schema.rounds.c.device_id, schema.rounds.c.problem_id).distinct()
        for device, problem in self._reading.execute(owners.order_by("device_id", "problem_id")).all():
            theirs = Rounds(self._reading, device, problem, self._problems[problem])
            ours = Rounds(
                self._writing, self._device_ids[device], self._problem_ids[problem], self._problems[problem]
            )
            if count := ours.absorb(theirs, self._targets[device], pick):
                added.rounds += count
                added.models.add(self._targets[device].model)

    def _imported_times(self, added: Added) -> None:
        """Of two times for one device, problem and method, the faster is kept, as in an import."""
        table = schema.imported_times
        for row in self._reading.execute(sa.select(table)).mappings().all():
            moved = self._moved(row)
            key = {name: moved[name] for name in ("device_id", "problem_id", "method")}
            ours_us = self._writing.scalar(sa.select(table.c.time_us).filter_by(**key))
            if ours_us is None or row["time_us"] < ours_us:
                self._writing.execute(table.delete().filter_by(**key))
                self._writing.execute(table.insert(), moved)
                added.imported_times += 1
                added.models.add(self._targets[row["device_id"]].model)

    def _own_methods(self) -> None:
        """What is known here of a device's method stays."""
        insert = self._into.insert(schema.own_methods).on_conflict_do_nothing()
        for row in self._reading.execute(schema.own_methods.select()).mappings().all():
            self._writing.execute(insert, {**row, "device_id": self._device_ids[row["device_id"]]})

    def _model_timings(self) -> None:
        """Of two timings of one model under the same limits, the faster is kept, as with winners."""
        table = schema.model_timings
        for row in self._reading.execute(table.select()).all():
            key = {"device_id": self._device_ids[row.device_id], "key": row.key, "limits": row.limits}
            ours = self._writing.scalar(sa.select(table.c.timing).filter_by(**key))
            if ours is None or row.timing["after_us"] < ours["after_us"]:
                self._writing.execute(table.delete().filter_by(**key))
                self._writing.execute(table.insert(), key | {"timing": row.timing})

    def _moved(self, row: rows.StoredRow) -> dict[str, Any]:
        return {name: value for name, value in row.items() if name != "id"} | {
            "device_id": self._device_ids[row["device_id"]],
            "problem_id": self._problem_ids[row["problem_id"]],
            "origin": row["origin"] or self._origin,
        }


def _last_stored(connection: sa.Connection, device_id: int) -> float:
    latest = sa.select(sa.func.max(schema.trials.c.stored_at)).where(schema.trials.c.device_id == device_id)
    return connection.scalar(latest) or 0.0


def _contents(network: Network) -> object:
    return [(one, one.name, one.count, one.tiles) for one in network.problems], network.skipped
