"""ACL's MLGO files: decision trees that choose a matrix product's kind and block sizes from its shape."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tuner.kernels.core.decision import Leaf, Node, Split

# What a leaf lists for each kind, in ACL's order.
BLOCKS = {
    "reshaped-only-rhs": ("m0", "n0", "k0", "h0", "interleave_rhs", "transpose_rhs", "image"),
    "reshaped": ("m0", "n0", "k0", "v0", "h0", "interleave_lhs", "interleave_rhs", "transpose_rhs", "image"),
}


class GemmShape(NamedTuple):
    m: int
    n: int
    k: int
    b: int


class GemmConfig(NamedTuple):
    """ACL takes `native` in a file to mean its own choice of kind."""

    kind: str
    blocks: tuple[int, ...]


def mlgo_text(gpu: str, cores: int, by_dtype: Mapping[str, Mapping[GemmShape, GemmConfig]]) -> str:
    """Each of these shapes gets its own configuration, and any other that of a shape near it."""
    trees: list[tuple[str, str, Node]] = []
    for dtype, configs in by_dtype.items():
        trees.append(
            (dtype, "gemm-type", _fitted({shape: one._replace(blocks=()) for shape, one in configs.items()}))
        )
        for kind in BLOCKS:
            if own := {shape: one for shape, one in configs.items() if one.kind == kind}:
                trees.append((dtype, f"gemm-config-{kind}", _fitted(own)))
    lines = ["<header>", "gemm-version, [1,2,1]", "ip-type,gpu", "</header>", "<heuristics-table>"]
    lines += [
        f"{number}, {gpu}, {cores}, {dtype}, best-performance, static, {name}, [m,n,k,n]"
        for number, (dtype, name, _) in enumerate(trees)
    ]
    lines.append("</heuristics-table>")
    for number, (_, name, root) in enumerate(trees):
        lines += [f"<heuristic, {number}>", *_lines(root, name, 0, itertools.count(1)), "</heuristic>"]
    return "".join(f"{line}\n" for line in lines)


def _lines(node: Node, name: str, number: int, numbers: Iterator[int]) -> Iterator[str]:
    if isinstance(node, Leaf):
        yield f"l, {number}, {name}, {node.methods[0]}"
        return
    then, otherwise = next(numbers), next(numbers)
    yield f"b, {number}, var, {node.feature}, <=, num, {node.at_most}., {then}, {otherwise}"
    yield from _lines(node.then, name, then, numbers)
    yield from _lines(node.otherwise, name, otherwise, numbers)


def _fitted(configs: Mapping[GemmShape, GemmConfig]) -> Node:
    """A tree that is grown until each leaf has one configuration. It first parts those that differ most."""
    shapes = sorted(configs)
    leaves = [
        Leaf((str(list(one.blocks)).replace(" ", "") if one.blocks else one.kind,))
        for one in map(configs.get, shapes)
        if one
    ]
    if len(set(leaves)) == 1:
        return leaves[0]
    from sklearn.tree import DecisionTreeRegressor  # type: ignore[import-untyped]

    targets = [
        [
            *(configs[shape].kind == kind for kind in BLOCKS),
            *(math.log2(1 + size) for size in configs[shape].blocks),
        ]
        for shape in shapes
    ]
    grown = DecisionTreeRegressor(random_state=0).fit(shapes, targets).tree_

    def node(index: int, rows: list[int]) -> Node:
        if grown.children_left[index] < 0:
            return leaves[rows[0]]
        axis = grown.feature[index]
        low = [row for row in rows if shapes[row][axis] <= grown.threshold[index]]
        high = [row for row in rows if row not in low]
        # Sizes are alike by their ratio, so the threshold is the geometric mean of its neighbours.
        at_most = math.isqrt(max(shapes[row][axis] for row in low) * min(shapes[row][axis] for row in high))
        sides = node(grown.children_left[index], low), node(grown.children_right[index], high)
        return Split(GemmShape._fields[axis], at_most, *sides)

    return node(0, list(range(len(shapes))))
