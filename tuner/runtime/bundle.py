"""A bundle's plans.bin, as `take_bundle` in tuner_runtime.c reads it."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from tuner.errors import InputError
from tuner.kernels.core.layer import ACTIVATIONS, DTYPES, LAYOUTS, SHAPE_COLUMNS, Layer
from tuner.kernels.core.limits import format_size
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.target import Target
from tuner.runtime.encoding import plan_bytes, text, u32, u64

VERSION = 1
MAX_BYTES = 256 << 20
_SOURCES = ("measured", "predicted", "default")


@dataclass(frozen=True, kw_only=True)
class Entry:
    layer: Layer
    names: tuple[str, ...] = ()
    method: str
    source: str = "default"
    checked: bool = False
    time_us: float | None = None
    plan: Plan


def bundle_bytes(target: Target, entries: Iterable[Entry]) -> bytes:
    body, count = bytearray(), 0
    for entry in entries:
        body += _entry_bytes(entry)
        count += 1
        if len(body) > MAX_BYTES - 4096:
            raise InputError(f"the plans are past a bundle's limit of {format_size(MAX_BYTES)}; use --set")
    body[:0] = b"".join(map(text, (target.name, target.vendor, target.driver))) + u32(
        target.compute_units, count
    )
    return b"TUNERBND" + u32(VERSION, zlib.crc32(body)) + body


def _entry_bytes(entry: Entry) -> bytes:
    layer, columns = entry.layer, entry.layer.to_columns()
    kind = (DTYPES.index(layer.dtype), LAYOUTS.index(layer.layout), layer.bias)
    return b"".join(
        [
            u32(
                *(columns[name] for name in SHAPE_COLUMNS),
                *kind,
                (None, *ACTIVATIONS).index(layer.activation),
            ),
            u32(len(entry.names)),
            *map(text, entry.names),
            text(entry.method),
            u32(_SOURCES.index(entry.source), entry.checked),
            u64(round((entry.time_us or 0) * 1000)),
            plan_bytes(entry.plan),
        ]
    )
