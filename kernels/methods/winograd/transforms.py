"""Winograd's three matrices for one axis, from their interpolation points in exact arithmetic."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from tuner.kernels.core.source import float_literal

Matrix = tuple[tuple[Fraction, ...], ...]

# By the size of a transformed tile; infinity is the last point. For six, a point with its negated
# reciprocal gives about half the rounding error of the textbook 0, 1, -1, 2, -2.
_POINTS = {1: "", 4: "0 1 -1", 6: "0 1 -1 1/2 -2", 8: "0 1 -1 2 -2 1/2 -1/2"}


class Transforms(NamedTuple):
    """A correlation of `data` with `taps` is output @ ((filter @ taps) * (input @ data))."""

    input: Matrix
    filter: Matrix
    output: Matrix


@cache
def transforms(tile: int, kernel: int) -> Transforms:
    size = tile + kernel - 1
    points = [Fraction(text) for text in _POINTS[size].split()]
    inputs, filters = [], []
    for point in points:
        others = [other for other in points if other != point]
        scale = math.prod((point - other for other in others), start=Fraction(1))
        inputs.append((*_polynomial(others), Fraction(0)))
        filters.append(tuple(point**power / scale for power in range(kernel)))
    inputs.append(_polynomial(points))
    filters.append(tuple(Fraction(power == kernel - 1) for power in range(kernel)))
    outputs = [(*(point**power for point in points), Fraction(power == tile - 1)) for power in range(tile)]
    return Transforms(tuple(inputs), tuple(filters), tuple(outputs))


@cache
def as_statements(matrix: Matrix) -> str:
    """Writes a macro's body that sets `to` to `matrix` times `from`, with elements `step` apart."""
    statements = []
    for row, factors in enumerate(matrix):
        terms = [
            f"{_times(factor)} (from)[{column} * (step)]"
            for column, factor in sorted(enumerate(factors), key=lambda entry: entry[1] != 1)
            if factor
        ]
        statements.append(f"(to)[{row} * (step)] = {' '.join(terms)};")
    return "{ " + " ".join(statements) + " }"


def _times(factor: Fraction) -> str:
    sign = "-" if factor < 0 else "+"
    return sign if abs(factor) == 1 else f"{sign} {float_literal(float(abs(factor)))} *"


def _polynomial(roots: Sequence[Fraction]) -> tuple[Fraction, ...]:
    """Returns the coefficients of the product of (x - root), lowest power first."""
    coefficients = [Fraction(1)]
    for root in roots:
        shifted = zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
        coefficients = [lower - root * same for lower, same in shifted]
    return tuple(coefficients)
