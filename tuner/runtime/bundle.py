"""A bundle's plans.bin, as `take_bundle` in parts/opening.c reads it."""

import itertools
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tuner.errors import InputError
from tuner.kernels.core.layer import ACTIVATIONS, DTYPES, LAYOUTS, SHAPE_COLUMNS, Layer
from tuner.kernels.core.limits import format_size
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.target import Target
from tuner.runtime.encoding import plan_bytes, text, u32, u64
from tuner.runtime.models import BundledModel, models_bytes
from tuner.runtime.store import Binaries, Store

# 2 brought models, 3 launches of more than one dimension, 4 edits of a binary, and 5 compiled programs
# and the weights that models share.
VERSION = 5
MAX_BYTES = 256 << 20  # without the store
_HEAD_BYTES = 24
_SOURCES = ("measured", "predicted", "default")


@dataclass(frozen=True, kw_only=True)
class BundledLayer:
    layer: Layer
    names: tuple[str, ...] = ()
    method: str
    source: str = "default"
    checked: bool = False
    time_us: float | None = None
    plan: Plan


def bundle_bytes(
    target: Target,
    entries: Collection[BundledLayer],
    models: Sequence[BundledModel] = (),
    binaries: Binaries | None = None,
) -> bytes:
    store = Store()
    described = models_bytes(models, store) + store.place_binaries(binaries or Binaries())
    body = bytearray().join(map(text, (target.name, target.vendor, target.driver)))
    body += u32(target.compute_units, len(entries))
    for piece in itertools.chain(map(_entry_bytes, entries), [described]):
        body += piece
        if _HEAD_BYTES + len(body) > MAX_BYTES:
            advice = "export fewer models or sizes" if models else "use --set"
            raise InputError(f"the plans are past a bundle's limit of {format_size(MAX_BYTES)}; {advice}")
    body[:0] = u32(_HEAD_BYTES + len(body), store.size_bytes)  # where the store starts, and its size
    return b"".join([b"TUNERBND", u32(VERSION, zlib.crc32(body)), body, *store.pieces])


def _entry_bytes(entry: BundledLayer) -> bytes:
    layer, columns = entry.layer, entry.layer.to_columns()
    activation = (None, *ACTIVATIONS).index(layer.activation)
    parts = [u32(*(columns[name] for name in SHAPE_COLUMNS))]
    parts += [u32(DTYPES.index(layer.dtype), LAYOUTS.index(layer.layout), layer.bias, activation)]
    parts += [u32(len(entry.names)), *map(text, entry.names), text(entry.method)]
    parts += [u32(_SOURCES.index(entry.source), entry.checked), u64(round((entry.time_us or 0) * 1000))]
    return b"".join([*parts, plan_bytes(entry.plan)])
