"""The layers of one source, such as a built-in set or a model file."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tuner.kernels.core.layer import Layer


@dataclass(frozen=True)
class Skipped:
    """The source has this convolution, which we cannot tune."""

    name: str
    reason: str
    count: int = 1


@dataclass(frozen=True)
class Network:
    """`layers` are in the source's order with their own names and counts, so equal ones may recur."""

    name: str
    layers: tuple[Layer, ...]
    skipped: tuple[Skipped, ...] = ()


def distinct(layers: Iterable[Layer]) -> list[Layer]:
    """Joins equal layers, in order of first use, with every name and tile and the summed count."""
    uses: dict[Layer, list[Layer]] = {}
    for layer in layers:
        uses.setdefault(layer, []).append(layer)
    return [same[0] if len(same) == 1 else _merge(same) for same in uses.values()]


def _merge(same: list[Layer]) -> Layer:
    return replace(
        same[0],
        name=" | ".join(dict.fromkeys(layer.name for layer in same if layer.name)),
        count=sum(layer.count for layer in same),
        tiles=tuple(dict.fromkeys(tile for layer in same for tile in layer.tiles)),
    )
