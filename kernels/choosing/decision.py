"""The default method and the fitted rules are decision trees over a layer's features, held as data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tuner.kernels.core.layer import Layer

# Each feature is a product of the layer's `sizes`, which any language can work out.
FEATURES = {
    "in_channels": ("in_channels",),
    "out_channels": ("out_channels",),
    "groups": ("groups",),
    "batch": ("batch",),
    "out_height": ("out_height",),
    "kernel_h": ("kernel_h",),
    "kernel_side": ("kernel_side",),
    "kernel_area": ("kernel_h", "kernel_w"),
    "stride_area": ("stride_h", "stride_w"),
    "dilation_area": ("dilation_h", "dilation_w"),
    "group_in_channels": ("group_in_channels",),
    "group_out_channels": ("group_out_channels",),
    "channel_pairs": ("group_in_channels", "group_out_channels"),
    "pixels": ("batch", "out_height", "out_width"),
    "outputs": ("batch", "out_height", "out_width", "out_channels"),
    "reduction": ("kernel_h", "kernel_w", "group_in_channels"),
    "macs": ("batch", "out_height", "out_width", "out_channels", "kernel_h", "kernel_w", "group_in_channels"),
}
DERIVED = ("out_height", "out_width", "group_in_channels", "group_out_channels")


@dataclass(frozen=True)
class Leaf:
    """The first of `methods` that applies is taken. With none, the layer gets the untuned default."""

    methods: tuple[str, ...]
    layers: int = 0  # measured ones that fall here
    slowdown: float = 1.0  # on those, against each one's best method: a geometric mean


@dataclass(frozen=True)
class Split:
    feature: str
    at_most: int
    then: "Leaf | Split"
    otherwise: "Leaf | Split"


TreeNode = Leaf | Split


def sizes(layer: Layer) -> dict[str, Any]:
    """Returns the layer's columns, and what follows from them."""
    span_h, span_w = layer.span
    of_kernel = {"span_h": span_h, "span_w": span_w, "kernel_side": min(layer.kernel)}
    return layer.to_columns() | of_kernel | {name: getattr(layer, name) for name in DERIVED}


def features(layer: Layer) -> dict[str, int]:
    known = sizes(layer)
    return {name: math.prod(known[factor] for factor in factors) for name, factors in FEATURES.items()}


def leaf_at(node: TreeNode, values: Mapping[str, float]) -> Leaf:
    while isinstance(node, Split):
        node = node.then if values[node.feature] <= node.at_most else node.otherwise
    return node
