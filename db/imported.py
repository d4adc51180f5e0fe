"""Times measured elsewhere. They are kept apart from ours, and nothing checks them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

from tuner.db.devices import IMPORTED_SET, imported_target
from tuner.db.records import ImportedTime
from tuner.db.store import Store
from tuner.errors import InputError
from tuner.kernels.choosing.conditions import OwnMethod, declared
from tuner.kernels.core.layer import Layer, one_of
from tuner.kernels.core.network import Network
from tuner.kernels.core.space import AS_WRITTEN, Params, format_params
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import METHOD_NAMES

EXTRA_COLUMNS = ("device", "method", "time_us")
OPTIONAL_COLUMNS = ("params", "network", "applies")


def import_times(
    db: str | os.PathLike[str], source: str, rows: Iterable[tuple[int, Layer, Mapping[str, str]]]
) -> tuple[list[Target], int]:
    """Stores all of the (line, layer, cells) or none, and returns the devices and the number of times.

    Of several times for one device, layer and method, the fastest is kept. Names that differ only in letter
    case are one device or one network, spelt as in its first row.
    """
    times: dict[tuple[Target, Layer, str], ImportedTime] = {}
    networks = defaultdict[str, dict[tuple[Layer, str], Layer]](dict)
    applies = defaultdict[tuple[Target, str], dict[str, None]](dict)
    spellings: dict[str, str] = {}

    def spelt(name: str) -> str:
        return spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)

    for line, layer, cells in rows:
        try:
            target, method = _device(spelt(cells["device"])), _method(cells["method"])
            time = ImportedTime(
                target, layer, method, _time_us(cells["time_us"]), _params(cells.get("params"))
            )
            if conditions := cells.get("applies"):
                applies[target, method][_declared(conditions, layer)] = None
        except InputError as error:
            raise InputError(f"{source}, line {line}: {error}") from error
        times[time[:3]] = min(times.get(time[:3], time), time, key=lambda one: one.time_us)
        networks[spelt(cells.get("network", ""))].setdefault((layer, layer.name), layer)
    if not times:
        raise InputError(f"{source} holds no times")
    with Store(db, create=True) as store, store.together(durable=False):
        stored = {network.name: network.layers for network in store.networks()}
        for name, layers in networks.items():
            # A network that the user names may be spread over several files.
            earlier = {(one, one.name): one for one in stored.get(IMPORTED_SET + name, ())}
            store.add_network(Network(IMPORTED_SET + (name or source), tuple((earlier | layers).values())))
        store.add_imported(times.values())
        for (target, method), own in applies.items():
            store.set_own_method(target, method, OwnMethod(applies=tuple(own)))
    return list(dict.fromkeys(target for target, _, _ in times)), len(times)


def _device(cell: str) -> Target:
    if not cell:
        raise InputError("the device is missing")
    return imported_target(cell)


def _method(cell: str) -> str:
    """Returns our method's name however it is spelt, or a user's name that can be an identifier in C."""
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


def _params(cell: str | None) -> Params:
    """Exports write parameters as they came. Only `name=value` pairs between spaces are taken apart."""
    pairs = re.findall(r"(\w+)=([^\s=]+)", cell or "")
    params = {
        name: int(value) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) else value for name, value in pairs
    }
    return params if not cell or format_params(params) == cell else {AS_WRITTEN: cell}


def _declared(cell: str, layer: Layer) -> str:
    conditions = declared(cell, layer)
    if not OwnMethod(applies=(conditions,)).takes(layer):
        raise InputError(f"this row's own layer does not meet its `applies`, {cell!r}")
    return conditions
