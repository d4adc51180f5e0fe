"""A bundle's plans.bin, as `take_bundle` in tuner_runtime.c reads it."""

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

VERSION = 4  # the newest
MAX_BYTES = 256 << 20  # without the weights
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


def version_for(entries: Collection[Entry], models: Sequence[BundledModel]) -> int:
    """The oldest that serves, so that a runtime which is already shipped reads new plans for its layers.

    Version 2 brought models, version 3 launches of more than one dimension, and version 4 edits of a binary.
    """
    plans = [one.plan for one in entries] + [model.plan.plan for model in models]
    if any(program.binary_edits for plan in plans for program in plan.programs):
        return 4
    if any(launch.more_axes for entry in entries for launch in entry.plan.run):
        return 3
    return 2 if models else 1


def bundle_bytes(target: Target, entries: Collection[Entry], models: Sequence[BundledModel] = ()) -> bytes:
    body, version = bytearray(), version_for(entries, models)
    for entry in entries:
        body += _entry_bytes(entry)
        if len(body) > MAX_BYTES - 4096:
            raise InputError(f"the plans are past a bundle's limit of {format_size(MAX_BYTES)}; use --set")
    body[:0] = b"".join(map(text, (target.name, target.vendor, target.driver))) + u32(
        target.compute_units, len(entries)
    )
    weights: list[memoryview] = []
    if version > 1:
        described, weights = models_bytes(models)
        body += described
        if len(body) > MAX_BYTES - 4096:
            limit = format_size(MAX_BYTES)
            raise InputError(f"the plans are past a bundle's limit of {limit}; export fewer models or sizes")
        body[:0] = u32(24 + len(body), sum(map(len, weights)))  # where the weights start, and their size
    return b"".join([b"TUNERBND", u32(version, zlib.crc32(body)), body, *weights])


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
