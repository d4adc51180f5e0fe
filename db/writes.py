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

_TRIAL_ID = sa.select(schema.trials.c.id).where(schema.trials.c.uuid == sa.bindparam("uuid"))


def put_network(database: Database, network: Network, layer_id: Callable[[Layer], int]) -> None:
    """Stores the network in place of any of the same name."""
    with database.transaction(write=True) as connection:
        skipped = [asdict(one) for one in network.skipped]
        network_id = database.put(schema.networks, {"name": network.name}, skipped=skipped)
        connection.execute(schema.network_layers.delete().filter_by(network_id=network_id))
        for position, layer in enumerate(network.layers):
            place = {"network_id": network_id, "position": position, "layer_id": layer_id(layer)}
            labels = {"name": layer.name, "count": layer.count, "tiles": " ".join(layer.tiles)}
            connection.execute(schema.network_layers.insert(), place | labels)


def add_round(connection: sa.Connection, values: Mapping[str, Any], finalists: Sequence[Finalist]) -> None:
    """`values` are the round's own. The finalists' trials must be stored already."""
    round_id = connection.scalar(schema.rounds.insert().returning(schema.rounds.c.id), values)
    for position, finalist in enumerate(finalists):
        trial_id = connection.scalar(_TRIAL_ID, {"uuid": finalist.trial.uuid})
        place = {"round_id": round_id, "position": position, "trial_id": trial_id}
        connection.execute(schema.finalists.insert(), place | rows.finalist_values(finalist))
