"""The writes of several rows that a sweep and a merge have in common."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from tuner.db import rows, schema
from tuner.db.backend.database import Database
from tuner.db.records import Finalist
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.network import Network
from tuner.kernels.core.problem import Problem

_TRIAL_ID = sa.select(schema.trials.c.id).where(schema.trials.c.uuid == sa.bindparam("uuid"))


def put_problem(database: Database, problem: Problem) -> int:
    """Returns its id. A step keeps its first spec, from which the plans of its trials were made."""
    key = rows.problem_key(problem)
    own = (
        {"kind": "layer", "spec": {}}
        if isinstance(problem, Layer)
        else {"kind": problem.kind, "spec": problem.to_data()}
    )
    with database.transaction(write=True) as connection:
        database.take_turn()
        connection.execute(database.insert(schema.problems).on_conflict_do_nothing(), key | own)
        problem_id: int = connection.execute(sa.select(schema.problems.c.id).filter_by(**key)).scalar_one()
        if isinstance(problem, Layer):
            columns = {"id": problem_id, **rows.layer_values(problem)}
            connection.execute(database.insert(schema.layers).on_conflict_do_nothing(), columns)
    return problem_id


def put_network(database: Database, network: Network, problem_id: Callable[[Problem], int]) -> None:
    """Stores the network in place of any of the same name."""
    with database.transaction(write=True) as connection:
        skipped = [asdict(one) for one in network.skipped]
        network_id = database.put(schema.networks, {"name": network.name}, skipped=skipped)
        connection.execute(schema.network_layers.delete().filter_by(network_id=network_id))
        for position, problem in enumerate(network.problems):
            place = {"network_id": network_id, "position": position, "problem_id": problem_id(problem)}
            labels = {"name": problem.name, "count": problem.count, "tiles": " ".join(problem.tiles)}
            connection.execute(schema.network_layers.insert(), place | labels)


def add_round(connection: sa.Connection, values: Mapping[str, Any], finalists: Sequence[Finalist]) -> None:
    """`values` are the round's own. The finalists' trials must be stored already."""
    round_id = connection.scalar(schema.rounds.insert().returning(schema.rounds.c.id), values)
    for position, finalist in enumerate(finalists):
        trial_id = connection.scalar(_TRIAL_ID, {"uuid": finalist.trial.uuid})
        place = {"round_id": round_id, "position": position, "trial_id": trial_id}
        connection.execute(schema.finalists.insert(), place | rows.finalist_values(finalist))
