"""ACL's MLGO files: decision trees that choose a matrix product's kind and block sizes from its shape."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tuner.kernels.choosing.decision import Leaf, Split, TreeNode

# What a leaf lists for each kind, in ACL's order.
BLOCKS = {
    "reshaped-only-rhs": ("m0", "n0", "k0", "h0", "interleave_rhs", "transpose_rhs", "image"),
    "reshaped": ("m0", "n0", "k0", "v0", "h0", "interleave_lhs", "interleave_rhs", "transpose_rhs", "image"),
}
# In a file this kind means "as ACL would choose". Its kernel takes the blocks of `reshaped-only-rhs`.
NATIVE = "native"


class GemmShape(NamedTuple):
    m: int
    n: int
    k: int
    b: int


class GemmConfig(NamedTuple):
    kind: str
    blocks: tuple[int, ...]

    @property
    def tree(self) -> str:
        """Returns the kind whose tree holds its blocks."""
        return "reshaped-only-rhs" if self.kind == NATIVE else self.kind


class _Branch(NamedTuple):
    feature: str
    at_most: int
    then: "_Branch | GemmConfig"
    otherwise: "_Branch | GemmConfig"


def mlgo_text(gpu: str, cores: int, by_dtype: Mapping[str, Mapping[GemmShape, GemmConfig]]) -> str:
    """Each of these shapes gets its own configuration, and any other that of a shape near it."""
    trees: list[tuple[str, str, TreeNode]] = []
    for dtype, configs in by_dtype.items():
        root = _fitted(configs)
        for kind in ("", *BLOCKS):
            if tree := _part(root, kind):
                trees.append((dtype, f"gemm-config-{kind}" if kind else "gemm-type", tree))
    lines = ["<header>", "gemm-version, [1,2,1]", "ip-type,gpu", "</header>", "<heuristics-table>"]
    lines += [
        f"{number}, {gpu}, {cores}, {dtype}, best-performance, static, {name}, [m,n,k,n]"
        for number, (dtype, name, _) in enumerate(trees)
    ]
    lines.append("</heuristics-table>")
    for number, (_, name, tree) in enumerate(trees):
        lines += [f"<heuristic, {number}>", *_lines(tree, name, 0, itertools.count(1)), "</heuristic>"]
    return "".join(f"{line}\n" for line in lines)


def _lines(node: TreeNode, name: str, number: int, numbers: Iterator[int]) -> Iterator[str]:
    if isinstance(node, Leaf):
        yield f"l, {number}, {name}, {node.methods[0]}"
        return
    then, otherwise = next(numbers), next(numbers)
    yield f"b, {number}, var, {node.feature}, <=, num, {node.at_most}., {then}, {otherwise}"
    yield from _lines(node.then, name, then, numbers)
    yield from _lines(node.otherwise, name, otherwise, numbers)


def _part(node: _Branch | GemmConfig, kind: str) -> TreeNode | None:
    """Returns the tree of one kind's blocks, or with no kind, of the kinds, without needless branches."""
    if isinstance(node, GemmConfig):
        text = str(list(node.blocks)).replace(" ", "") if kind else node.kind
        return Leaf((text,)) if kind in ("", node.tree) else None
    then, otherwise = _part(node.then, kind), _part(node.otherwise, kind)
    if then and otherwise and then != otherwise:
        return Split(node.feature, node.at_most, then, otherwise)
    return then or otherwise


def _fitted(configs: Mapping[GemmShape, GemmConfig]) -> _Branch | GemmConfig:
    """Grows a tree until each leaf has one configuration. It first parts those that differ most."""
    shapes = sorted(configs)
    if len(set(configs.values())) == 1:
        return configs[shapes[0]]
    from sklearn.tree import DecisionTreeRegressor  # type: ignore[import-untyped]

    def point(config: GemmConfig) -> list[float]:
        blocks = dict(zip(BLOCKS[config.tree], config.blocks, strict=True))
        return [
            *(config.kind == kind for kind in BLOCKS),
            *(math.log2(1 + blocks.get(name, 0)) for name in BLOCKS["reshaped"]),
        ]

    grown = DecisionTreeRegressor(random_state=0).fit(shapes, [point(configs[one]) for one in shapes]).tree_

    def node(index: int, own: list[GemmShape]) -> _Branch | GemmConfig:
        if grown.children_left[index] < 0:
            return configs[own[0]]
        axis = grown.feature[index]
        low = [shape for shape in own if shape[axis] <= grown.threshold[index]]
        high = [shape for shape in own if shape not in low]
        # Sizes are alike by their ratio, so the threshold is the geometric mean of its neighbours.
        at_most = math.isqrt(max(shape[axis] for shape in low) * min(shape[axis] for shape in high))
        sides = node(grown.children_left[index], low), node(grown.children_right[index], high)
        return _Branch(GemmShape._fields[axis], at_most, *sides)

    return node(0, shapes)
