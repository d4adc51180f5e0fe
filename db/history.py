"""Every trial of a device: as little of each as a report draws, or all that a user may want."""

from collections import defaultdict
from typing import Any, NamedTuple

import sqlalchemy as sa

from tuner.db import schema
from tuner.db.queries import problems_by_id
from tuner.errors import Status
from tuner.kernels.core.problem import Problem


class PastTrial(NamedTuple):
    """There may be a million of these trials, so `params` stay as their JSON text."""

    status: str
    message: str
    time_us: float | None
    error: float | None
    peak_error: float | None
    workspace_bytes: int
    params: str


def searches(connection: sa.Connection, device_id: int | None) -> list[tuple[Problem, str, list[PastTrial]]]:
    trials, problems = schema.trials.c, problems_by_id(connection)
    figures = (trials[name] for name in PastTrial._fields[:-1])
    query = (
        sa.select(trials.problem_id, trials.method, *figures, sa.type_coerce(trials.params, sa.Text))
        .where(trials.device_id == device_id, trials.status != Status.NOT_APPLICABLE)
        .order_by(trials.id)
    )
    found: dict[tuple[int, str], list[PastTrial]] = defaultdict(list)
    for row in connection.execute(query):
        found[row[:2]].append(PastTrial._make(row[2:]))
    return [(problems[problem_id], method, steps) for (problem_id, method), steps in found.items()]


def trial_rows(connection: sa.Connection, device_id: int | None) -> list[dict[str, Any]]:
    """Returns the trials, oldest first, with their `problem`. A failed finalist has that failure's status."""
    trials, finalists, problems = schema.trials.c, schema.finalists.c, problems_by_id(connection)
    finals = (
        sa.select(finalists.trial_id, finalists.status, finalists.message)
        .join_from(schema.finalists, schema.rounds)
        .where(schema.rounds.c.device_id == device_id)
        .order_by(finalists.status == Status.WRONG, finalists.round_id)  # what was wrong once stays so
    )
    last = {
        key: {"status": status, "message": message} for key, status, message in connection.execute(finals)
    }
    failed = {key: verdict for key, verdict in last.items() if verdict["status"] != Status.OK}
    query = schema.trials.select().where(
        trials.device_id == device_id, trials.status != Status.NOT_APPLICABLE
    )
    return [
        {**row, **failed.get(row["id"], {}), "problem": problems[row["problem_id"]]}
        for row in connection.execute(query.order_by(trials.id)).mappings()
    ]
