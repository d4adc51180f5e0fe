"""Cross-validation folds hold out whole networks, or else whole families of shapes."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.network import Network
from tuner.selection.samples import Mask

MIN_GROUPS = 3
_MANY_LAYERS = 500  # past this, 4 folds in place of 10 still leave plenty to fit on, and are quicker


@dataclass(frozen=True)
class Folds:
    held_out: str  # "networks" or "shape families"
    splits: list[tuple[Mask, Mask]]  # rows to fit on and rows to test on; each row is tested once


def make_folds(layers: Sequence[Layer], networks: Iterable[Network]) -> Folds | None:
    """Returns None where the layers are too alike. No fold is fitted on a shape that it tests."""
    homes = _homes(networks)
    groups: list[set[Hashable]] = [set(homes.get(layer) or [""]) for layer in layers]
    held_out = "networks"
    sizes = Counter(group for own in groups for group in own)
    if len({min(own, key=str) for own in groups}) < MIN_GROUPS or 2 * max(sizes.values()) > len(layers):
        held_out, groups = "shape families", [{_family(layer)} for layer in layers]
        sizes = Counter(group for own in groups for group in own)
        if len(sizes) < MIN_GROUPS:
            return None

    largest_first = sorted(sizes, key=lambda group: (-sizes[group], str(group)))
    shapes = [_shape_key(layer) for layer in layers]
    splits, count = [], 10 if len(layers) <= _MANY_LAYERS else 4
    for start in range(min(count, len(sizes))):
        fold = set(largest_first[start::count])
        test = np.array([min(own, key=str) in fold for own in groups])
        hidden = {shape for shape, own in zip(shapes, groups, strict=True) if own & fold}
        if test.any():
            splits.append((np.array([shape not in hidden for shape in shapes]), test))
    return Folds(held_out, splits) if all(train.any() for train, _ in splits) else None


def _homes(networks: Iterable[Network]) -> dict[Layer, set[str]]:
    """The survey names its layers `network/layer`, and `vgg16 (f16)` is still vgg16."""
    homes = defaultdict(set)
    for network in networks:
        name = network.name.partition(" (")[0]
        for layer in network.layers:
            homes[layer].add(layer.name.partition("/")[0] if name == "survey" else name)
    return homes


def _family(layer: Layer) -> Hashable:
    return layer.kernel, layer.stride, layer.groups > 1, layer.height.bit_length()


def _shape_key(layer: Layer) -> Hashable:
    """Layers that differ only in padding, bias or activation run alike."""
    sizes = layer.batch, layer.height, layer.width, layer.in_channels, layer.out_channels, layer.groups
    return sizes, layer.kernel, layer.stride
