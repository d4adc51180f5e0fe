"""Reads an image at computed coordinates."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from tuner.compiler.graph.builder import Graph, Value, along, as_view
from tuner.compiler.graph.formulas import clip, unsqueeze
from tuner.errors import InputError

_OFFSETS = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}  # of the taps along one axis
_BEYOND = 3  # pixels outside the image, from where no tap reaches it
_NEAR, _FAR = (
    (1.25, -2.25, 0, 1),
    (-0.75, 3.75, -6, 3),
)  # a cubic tap's weight, as polynomials of its distance


def grid_sample(graph: Graph, x: Value, grid: Value, mode: str, padding: str, *, corners: bool) -> Value:
    """Coordinates start with the last axis. They run from -1 to 1, which are pixel centres if `corners`."""
    apply, axes = graph.apply, range(2, x.ndim)
    if grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], len(axes)):
        raise InputError(f"a grid of shape {grid.shape} does not fit an input of {x.shape}")
    points = graph.reshape(grid, (x.shape[0], *[1] * (x.ndim - 1), -1, len(axes)))
    indices, weights = {}, list[Value]()
    for axis in axes:
        size, number = x.shape[axis], x.ndim - 1 - axis
        given = graph.reshape(along(points, -1, slice(number, number + 1)), points.shape[:-1])
        doubled = apply("mul", apply("add", given, 1.0), size - corners)
        place: Value = apply("mul", doubled if corners else apply("sub", doubled, 1.0), 0.5)
        if padding != "reflection":
            place = clip(graph, place, -_BEYOND, size - 1 + _BEYOND)
        offsets = np.array(_OFFSETS[mode], np.float32).reshape(-1, *[1] * (number + 1))
        taps: Value = apply("add", apply("round" if mode == "nearest" else "floor", place), offsets)
        if mode != "nearest":
            weights.append(_weight(graph, apply("abs", apply("sub", place, taps)), mode))
        if padding == "reflection":
            taps = _reflected(graph, taps, 0.0 if corners else -0.5, max(size - corners, 1))
        inside = clip(graph, taps, 0, size - 1)
        if padding == "zeros":
            weights.append(graph.cast(apply("equal", inside, taps), "float32"))
        indices[axis] = graph.cast(inside, "int32")
    terms = graph.take_along(as_view(unsqueeze(graph, x, -1)), indices)
    if weights:
        terms = apply("weigh", terms, apply("mul", *weights))
    y = terms if mode == "nearest" else graph.reduce("add", axes, terms)
    return graph.reshape(y, x.shape[:2] + grid.shape[1:-1])


def _weight(graph: Graph, away: Value, mode: str) -> Value:
    def polynomial(factors: Sequence[float]) -> Value:
        first: Value = np.array(factors[0])
        return reduce(lambda y, one: graph.apply("add", graph.apply("mul", y, away), one), factors[1:], first)

    if mode == "linear":
        return graph.apply("sub", 1.0, away)
    return graph.apply("where", graph.apply("less", away, 1.0), polynomial(_NEAR), polynomial(_FAR))


def _reflected(graph: Graph, x: Value, low: float, span: int) -> Value:
    turned = graph.apply("mod", graph.apply("add", x, span - low), 2 * span)
    return graph.apply("add", graph.apply("abs", graph.apply("sub", turned, span)), low)
