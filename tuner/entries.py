"""What a reader finds in a source, and how that becomes a network."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tuner.errors import InputError
from tuner.escape import terminal_text
from tuner.kernels.core.layer import DTYPES, Layer
from tuner.kernels.core.network import Network, Skipped

TRANSPOSED = "a transposed convolution"
THREE_D = "a 3-D convolution"
NO_LAYERS = "no convolution to tune"
GRADIENT = "a gradient"
IN_CONTROL_FLOW = "a convolution in a loop or a branch counts once, however often it runs"
DTYPE_NAMES = {  # what other tools call our types
    **dict.fromkeys(("float32", "fp32", "float"), "f32"),
    **dict.fromkeys(("float16", "fp16", "half"), "f16"),
    **dict.fromkeys(("uint8", "quint8", "u8"), "qasymm8"),
    **dict.fromkeys(("int8", "qint8", "s8"), "qasymm8_signed"),
}
_NAMES_IN_A_WARNING = 12


@dataclass(frozen=True)
class OtherType:
    """We have no kernels for this layer's type, so it is tuned only under another type."""

    layer: Layer
    dtype: str


Entry = Layer | OtherType | Skipped


def typed(layer: Layer, dtype: str) -> Layer | OtherType:
    dtype = DTYPE_NAMES.get(dtype, dtype)
    if dtype not in DTYPES:
        return OtherType(layer, dtype)
    return layer if layer.dtype == dtype else replace(layer, dtype=dtype)


def note(message: str) -> None:
    warnings.warn(terminal_text(message), stacklevel=2)


def gather(
    name: str, entries: Iterable[Entry], *, retyped: bool = False, if_empty: str | None = NO_LAYERS
) -> Network:
    """Sorts entries into layers and skipped convolutions, and warns of the latter.

    `retyped` says that the caller replaces every type, so that no layer is lost for its own.
    `if_empty` starts the error where there is no layer, and is None where that is no error.
    """
    layers, skipped = [], []
    for entry in entries:
        if isinstance(entry, Layer):
            layers.append(entry)
        elif isinstance(entry, Skipped):
            skipped.append(entry)
        elif retyped:
            layers.append(entry.layer)
        else:
            reason = f"a layer of type {entry.dtype} (--dtype tunes the shape in one of ours)"
            skipped.append(Skipped(entry.layer.label, reason, entry.layer.count))
    if not layers and if_empty:
        raise InputError("; ".join([if_empty, *_by_reason(skipped)]))
    for line in _by_reason(skipped):
        note(f"{name}: {line}")
    return Network(name, tuple(layers), tuple(skipped))


def _by_reason(skipped: Iterable[Skipped]) -> list[str]:
    names: dict[str, list[str]] = {}
    for entry in skipped:
        names.setdefault(entry.reason, []).append(entry.name)
    lines = []
    for reason, group in names.items():
        more = len(group) - _NAMES_IN_A_WARNING
        rest = f" and {more} more, which `tuner layers` lists" if more > 0 else ""
        lines.append(f"left out as {reason}: {', '.join(group[:_NAMES_IN_A_WARNING])}{rest}")
    return lines
