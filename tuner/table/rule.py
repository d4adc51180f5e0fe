"""A selection rule as data: for each type and layout, a small decision tree whose leaves rank the methods."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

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


Node = Leaf | Split


class Range(NamedTuple):
    """Of a feature, with both ends included."""

    least: int = 1
    most: float = math.inf


@dataclass(frozen=True)
class Tree:
    root: Node
    slowdown: float | None = None  # on held-out layers; None where there were too few to tell

    def leaf(self, layer: Layer) -> Leaf:
        return self.leaf_at(features(layer))

    def leaf_at(self, values: Mapping[str, float]) -> Leaf:
        node = self.root
        while isinstance(node, Split):
            node = node.then if values[node.feature] <= node.at_most else node.otherwise
        return node


Rule = Mapping[str, Tree]  # by `kind`


def kind(layer: Layer) -> str:
    """The layers that share a tree, as in `f32 nhwc`."""
    return f"{layer.dtype} {layer.layout}"


def sizes(layer: Layer) -> dict[str, Any]:
    """The layer's columns, and what follows from them."""
    span_h, span_w = layer.span
    of_kernel = {"span_h": span_h, "span_w": span_w, "kernel_side": min(layer.kernel)}
    return layer.to_columns() | of_kernel | {name: getattr(layer, name) for name in DERIVED}


def features(layer: Layer) -> dict[str, int]:
    known = sizes(layer)
    return {name: math.prod(known[factor] for factor in factors) for name, factors in FEATURES.items()}


def leaves(node: Node, ranges: Mapping[str, Range] | None = None) -> Iterator[tuple[dict[str, Range], Leaf]]:
    """Each leaf with the ranges of features that lead to it."""
    ranges = dict(ranges or {})
    if isinstance(node, Leaf):
        yield ranges, node
        return
    least, most = ranges.get(node.feature, Range())
    yield from leaves(node.then, ranges | {node.feature: Range(least, min(most, node.at_most))})
    yield from leaves(node.otherwise, ranges | {node.feature: Range(max(least, node.at_most + 1), most)})


def rule_to_data(rule: Rule) -> dict[str, Any]:
    return {name: asdict(rule[name]) for name in sorted(rule)}


def rule_from_data(data: Mapping[str, Any]) -> dict[str, Tree]:
    """Raises KeyError, TypeError or ValueError on data that `rule_to_data` did not write."""
    return {
        name: Tree(_node(tree["root"]), None if tree["slowdown"] is None else float(tree["slowdown"]))
        for name, tree in data.items()
    }


def _node(data: Mapping[str, Any]) -> Node:
    if "methods" in data:
        if not isinstance(data["methods"], list | tuple) or not all(
            isinstance(m, str) for m in data["methods"]
        ):
            raise TypeError("a leaf's methods are a list of names")
        return Leaf(tuple(data["methods"]), int(data["layers"]), float(data["slowdown"]))
    if data["feature"] not in FEATURES:
        raise ValueError(f"unknown feature {data['feature']!r}")
    return Split(data["feature"], int(data["at_most"]), _node(data["then"]), _node(data["otherwise"]))
