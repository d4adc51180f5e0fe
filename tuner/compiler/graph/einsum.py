"""Einstein sums, as matrix products of one operand after another."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tuner.compiler.graph.builder import Graph, Value, as_view
from tuner.compiler.graph.products import matrix_product
from tuner.errors import InputError
from tuner.kernels.steps.view import Index

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


class _Labelled(NamedTuple):
    """It has no axis of size 1, so nothing is left to broadcast, and no label twice."""

    x: Value
    labels: list[str]

    def arranged(self, graph: Graph, sizes: Mapping[str, int], *groups: Sequence[str]) -> Value:
        """Makes one axis of each group of labels."""
        moved = self.x.transpose([self.labels.index(label) for group in groups for label in group])
        return graph.reshape(moved, [math.prod(sizes[label] for label in group) for group in groups])

    def summed(self, graph: Graph, needed: Sequence[str]) -> "_Labelled":
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        kept = [label for label in self.labels if label in needed]
        return _Labelled(graph.reduce("add", axes, self.x), kept) if axes else self


def einsum(graph: Graph, equation: str, operands: Sequence[Value]) -> Value:
    terms, wanted = _parsed(equation, [x.ndim for x in operands])
    sizes: dict[str, int] = {}
    for labels, x in zip(terms, operands, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            if size != 1 and sizes.setdefault(label, size) != size:
                raise InputError(f"the shapes {[x.shape for x in operands]} do not fit {equation!r}")
    y, *rest = (_labelled(graph, x, labels) for x, labels in zip(operands, terms, strict=True))
    while rest:
        other = rest.pop(0)
        needed = wanted + [label for one in rest for label in one.labels]
        pair = y.summed(graph, needed + other.labels), other.summed(graph, needed + y.labels)
        y = _product(graph, *pair, needed, sizes)
    groups = ([label] if label in sizes else [] for label in wanted)
    return y.summed(graph, wanted).arranged(graph, sizes, *groups)


def _parsed(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """Returns the labels of each operand and of the result. An ellipsis has numbers, counted from its end."""
    left, arrow, right = (text := equation.replace(" ", "")).partition("->")
    terms, misfit = (
        left.split(","),
        InputError(f"{equation!r} is no equation for inputs of {list(ranks)} axes"),
    )
    if not re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", text) or len(terms) != len(ranks):
        raise misfit

    def labels(term: str, hidden: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *map(str, range(hidden if dots else 0, 0, -1)), *after]

    hidden = [rank - len(term.replace(".", "")) for term, rank in zip(terms, ranks, strict=True)]
    found = list(map(labels, terms, hidden))
    single = "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    wanted = labels(right if arrow else f"...{single}", max(hidden))
    known = {label for own in found for label in own}
    if list(map(len, found)) != list(ranks) or len(known.intersection(wanted)) < len(wanted):
        raise misfit
    return found, wanted


def _labelled(graph: Graph, x: Value, labels: Sequence[str]) -> _Labelled:
    """A label that occurs twice walks along a diagonal."""
    sizes = {label: size for label, size in zip(labels, x.shape, strict=True) if size != 1}

    def diagonal(index: Index) -> Index:
        axes = list(zip(labels, index.strides, strict=True))
        strides = (sum(stride for label, stride in axes if label == own) for own in sizes)
        return Index(tuple(sizes.values()), tuple(strides), index.offset)

    repeats = math.prod(sizes.values()) < x.size
    return _Labelled(as_view(x).moved(diagonal) if repeats else graph.reshape(x, [*sizes.values()]), [*sizes])


def _product(
    graph: Graph, a: _Labelled, b: _Labelled, needed: Sequence[str], sizes: Mapping[str, int]
) -> _Labelled:
    rows, columns = (
        [one for one in own.labels if one not in other.labels] for own, other in ((a, b), (b, a))
    )
    batch = [label for label in a.labels if label in b.labels and label in needed]
    depth = [label for label in a.labels if label in b.labels and label not in needed]
    apart, labels = [[label] for label in batch], batch + rows + columns
    left, right = (
        a.arranged(graph, sizes, *apart, rows, depth),
        b.arranged(graph, sizes, *apart, depth, columns),
    )
    y = matrix_product(graph, left, right) if depth else graph.apply("mul", left, right)
    return _Labelled(graph.reshape(y, [sizes[label] for label in labels]), labels)
