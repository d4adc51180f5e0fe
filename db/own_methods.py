"""What a database knows of a device's methods that are not ours: their files, and where they apply."""

from collections import defaultdict
from collections.abc import Iterable

import sqlalchemy as sa

from tuner.db import schema
from tuner.kernels.choosing.conditions import OwnMethod, like
from tuner.kernels.core.layer import Layer


def read(
    connection: sa.Connection, device_ids: Iterable[int], tried: Iterable[tuple[str, Layer, bool]]
) -> dict[str, OwnMethod]:
    """`tried` says of each such method and layer whether it ran.

    A method applies where its user declared it. Otherwise it applies to layers like one that it ran on,
    unless it also refused or failed such a layer.
    """
    seen = defaultdict[str, dict[str, bool]](dict)
    for method, layer, ran in tried:
        seen[method][like(layer)] = ran and seen[method].get(like(layer), True)
    table = schema.own_methods
    stored = {
        row.name: row
        for key in device_ids
        for row in connection.execute(table.select().filter_by(device_id=key))
    }
    found = {}
    for method in sorted(seen):
        file, declared = (stored[method].file, stored[method].applies) if method in stored else ("", [])
        found[method] = OwnMethod(file, tuple(sorted(declared or filter(seen[method].get, seen[method]))))
    return found
