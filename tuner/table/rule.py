"""A selection rule has a small decision tree for each type and layout, whose leaves rank the methods."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from tuner.kernels.choosing.decision import FEATURES, Leaf, Split, TreeNode, features, leaf_at
from tuner.kernels.core.layer import Layer


class Range(NamedTuple):
    """A feature's range includes both its ends."""

    least: int = 1
    most: float = math.inf


@dataclass(frozen=True)
class Tree:
    root: TreeNode
    slowdown: float | None = None  # on held-out layers; None where there were too few to tell

    def leaf(self, layer: Layer) -> Leaf:
        return leaf_at(self.root, features(layer))


Rule = Mapping[str, Tree]  # by `kind`


def kind(layer: Layer) -> str:
    """Names the layers that share a tree, as in `f32 nhwc`."""
    return f"{layer.dtype} {layer.layout}"


def leaves(
    node: TreeNode, ranges: Mapping[str, Range] | None = None
) -> Iterator[tuple[dict[str, Range], Leaf]]:
    """Yields each leaf with the ranges of features that lead to it."""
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


def _node(data: Mapping[str, Any]) -> TreeNode:
    if "methods" in data:
        if not isinstance(data["methods"], list | tuple) or not all(
            isinstance(m, str) for m in data["methods"]
        ):
            raise TypeError("a leaf's methods are a list of names")
        return Leaf(tuple(data["methods"]), int(data["layers"]), float(data["slowdown"]))
    if data["feature"] not in FEATURES:
        raise ValueError(f"unknown feature {data['feature']!r}")
    return Split(data["feature"], int(data["at_most"]), _node(data["then"]), _node(data["otherwise"]))
