"""Which final round counts, once two databases' rounds for a device and problem stand in one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from uuid import NAMESPACE_OID, uuid5

import sqlalchemy as sa

from tuner.db import queries, rows, schema
from tuner.db.freshness import is_current
from tuner.db.records import Finalist
from tuner.db.writes import add_round
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.problem import Problem
from tuner.kernels.core.target import Target

Pick = Callable[[Iterable[Finalist], Limits, Target], Finalist | None]  # gives the winner


@dataclass(frozen=True)
class Round:
    uuid: str
    stored_at: float
    finalists: Sequence[Finalist]


class Rounds:
    """Reads and adds the rounds of one device and problem in one database."""

    def __init__(self, connection: sa.Connection, device_id: int, problem_id: int, problem: Problem) -> None:
        self._connection, self._problem = connection, problem
        self._owners = {"device_id": device_id, "problem_id": problem_id}
        found = connection.execute(sa.select(schema.rounds).filter_by(**self._owners).order_by("id"))
        self._rows = {row.uuid: row for row in found}  # the one that counts is last

    def absorb(self, theirs: "Rounds", target: Target, pick: Pick) -> int:
        """Adds the rounds that are missing here, and returns how many. Their trials must be here already."""
        new = [uuid for uuid in theirs._rows if uuid not in self._rows]
        if not new:
            return 0
        counting = theirs._last()
        if counting.uuid in self._rows:  # and was replaced here, if it does not count here too
            counting = self._last()
        elif self._rows and self._last().uuid not in theirs._rows:  # neither knew of the other
            counting = reconcile(self._last(), counting, target, pick)
        for uuid in new:
            if uuid != counting.uuid:
                self._append(theirs._read(uuid))
        if old := self._rows.get(counting.uuid):
            self._connection.execute(schema.finalists.delete().filter_by(round_id=old.id))
            self._connection.execute(schema.rounds.delete().filter_by(id=old.id))
        self._append(counting)
        return len(new)

    def _last(self) -> Round:
        return self._read(next(reversed(self._rows)))

    def _read(self, uuid: str) -> Round:
        row = self._rows[uuid]
        found = self._connection.execute(queries.current_finalists(schema.rounds.c.id == row.id)).mappings()
        return Round(uuid, row.stored_at, [rows.read_finalist(one, self._problem) for one in found])

    def _append(self, one: Round) -> None:
        values = self._owners | {"uuid": one.uuid, "stored_at": one.stored_at}
        add_round(self._connection, values, one.finalists)


def reconcile(a: Round, b: Round, target: Target, pick: Pick) -> Round:
    """Returns the round with the better winner, whichever of the two is given first.

    It takes from the other the methods that it lacks, and the failures: what was wrong once cannot win.
    """
    failed = {one.trial.uuid: one for one in (*a.finalists, *b.finalists) if not one.outcome.ran}

    def sound(one: Round) -> list[Finalist]:
        return [finalist for finalist in one.finalists if finalist.trial.uuid not in failed]

    rounds = sorted((a, b), key=lambda one: one.uuid)
    winners = [pick(sound(one), Limits(), target) for one in rounds]
    fresh = [one for one in winners if one and is_current(one.trial, target)]
    best = pick(fresh or filter(None, winners), Limits(), target)
    better, other = rounds if best is winners[0] else reversed(rounds)
    kept = [failed.get(one.trial.uuid, one) for one in better.finalists]
    methods = {one.trial.method for one in kept if one.outcome.ran}
    seen = {one.trial.uuid for one in kept}
    kept += [one for one in other.finalists if one.trial.method not in methods and one.trial.uuid not in seen]
    if kept == list(better.finalists):
        return better
    return Round(str(uuid5(NAMESPACE_OID, better.uuid + other.uuid)), max(a.stored_at, b.stored_at), kept)
