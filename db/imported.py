"""Times measured elsewhere. They are kept apart from ours, and nothing checks them."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from tuner.db.devices import IMPORTED_SET, imported_target
from tuner.db.store import Store
from tuner.errors import InputError
from tuner.kernels.core.layer import Layer, one_of
from tuner.kernels.core.network import Network
from tuner.kernels.core.target import Target
from tuner.kernels.methods import METHOD_NAMES

EXTRA_COLUMNS = ("device", "method", "time_us")


def import_times(
    db: str | os.PathLike[str], source: str, rows: Iterable[tuple[int, Layer, Mapping[str, str]]]
) -> tuple[list[Target], int]:
    """Stores all of the (line, layer, cells) or none, and returns the devices and the number of times.

    Of several times for one device, layer and method, the fastest is kept.
    """
    times_us: dict[tuple[str, Layer, str], float] = {}
    layers: dict[tuple[Layer, str], Layer] = {}
    for line, layer, cells in rows:
        try:
            key = _device(cells["device"]), layer, _method(cells["method"])
            times_us[key] = min(_time_us(cells["time_us"]), times_us.get(key, math.inf))
        except InputError as error:
            raise InputError(f"{source}, line {line}: {error}") from error
        layers.setdefault((layer, layer.name), layer)
    if not times_us:
        raise InputError(f"{source} holds no times")
    with Store(db, create=True) as store:
        network = Network(IMPORTED_SET + source, tuple(layers.values()))
        store.add_imported(network, [(*key, time_us) for key, time_us in times_us.items()])
    return list(dict.fromkeys(imported_target(device) for device, _, _ in times_us)), len(times_us)


def _device(cell: str) -> str:
    if not cell:
        raise InputError("the device is missing")
    return cell


def _method(cell: str) -> str:
    """One of ours however it is spelt, or a name of the user's that can also be an identifier in C."""
    with suppress(InputError):
        return one_of("method", cell, METHOD_NAMES)
    name = re.sub(r"[-_ ]+", "-", cell.lower())
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,39}", name):
        raise InputError(f"a method's name is up to 40 letters, digits and hyphens, not {cell!r}")
    return name


def _time_us(cell: str) -> float:
    with suppress(ValueError):
        if 1e-6 <= float(cell) <= 1e15:
            return float(cell)
    raise InputError(f"time_us must be a number of microseconds above 0, not {cell!r}")
