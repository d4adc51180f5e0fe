"""A NumPy function that reorders weights, turned into a few small tables for a kernel.

A plan is plain data, which also runs on a remote device or from C, where there is no NumPy. So the function
is called once on the weights' own numbers, to see where it puts each. A reshape, transpose or pad moves
them by digits: write a place in the result in some mixed radix, and each digit adds its own step to the
coordinates of the weight that lands there. Those steps are the tables.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tuner.kernels.core.operands import Array

ROOM = 4  # a coordinate's field in a code holds this many times its axis, so one in the padding fits too
NOWHERE = 2**50  # the code of a zero that the function added
_MOST_STEPS = 4096  # they take 32 KB, and every device has 64 KB of constant memory


@dataclass(frozen=True)
class Reordering:
    """A code packs a weight's four coordinates into one number, so that steps are simply added."""

    size: int  # of the result
    first: int  # the code of its first element
    tables: tuple[tuple[int, ...], ...]  # the steps of each digit, the fastest digit first

    class Impossible(Exception):
        """The message completes a sentence about the function."""

    @classmethod
    def of(cls, shape: tuple[int, ...], function: Callable[[Any], Any]) -> "Reordering":
        import numpy as np  # a lookup in a table needs none

        count = math.prod(shape)
        moved = np.asarray(function(np.arange(1.0, count + 1).reshape(shape))).reshape(-1)
        numbers = np.zeros(0, np.int64)
        if moved.dtype.kind in "fiu" and moved.size and 0 <= moved.min() <= moved.max() <= count:
            numbers = moved.astype(np.int64)
        if not np.array_equal(numbers, moved) or not np.bincount(numbers, minlength=count + 1)[1:].all():
            raise cls.Impossible(
                "must return the same values in another order, with zeros between them if you like. "
                "To compute with the weights, use a launch"
            )
        coordinates = np.unravel_index(np.maximum(numbers - 1, 0), shape)
        codes = np.where(numbers > 0, np.ravel_multi_index(coordinates, [ROOM * n for n in shape]), NOWHERE)
        first, tables = int(codes[0]) % NOWHERE, []
        while codes.size > 1:
            steps = _fastest_digit(codes, first, shape)
            tables.append(tuple(steps.tolist()))
            codes = codes[:: steps.size] if steps.size < codes.size else codes[:1]
        found = cls(moved.size, first, tuple(tables))
        if sum(map(len, tables)) > _MOST_STEPS or not found._gives(numbers, shape):
            raise cls.Impossible(
                "puts the weights in too irregular an order; keep to reshape, transpose, flip, and pad at "
                "the end of an axis"
            )
        return found

    def _gives(self, numbers: "Array", shape: tuple[int, ...]) -> bool:
        """Says whether the tables, summed as the kernel sums them, put every weight in its place."""
        import numpy as np

        codes = np.array([self.first])
        for steps in self.tables:
            codes = np.add.outer(steps, codes).reshape(-1)
        return bool(np.array_equal(_numbers(codes, shape), numbers))


def _fastest_digit(codes: "Array", first: int, shape: tuple[int, ...]) -> "Array":
    """Returns the steps of the shortest run that every later run repeats from its own start."""
    for length in range(2, min(codes.size - 1, _MOST_STEPS) + 1):
        if codes.size % length == 0:
            runs, steps = codes.reshape(-1, length), codes[:length] - first
            samples = (runs[:: len(runs) // 61 + 1], runs)  # most lengths fail on a few runs, quickly
            if all((_numbers(own[:, :1] + steps, shape) == _numbers(own, shape)).all() for own in samples):
                return steps
    return codes - first


def _numbers(codes: "Array", shape: tuple[int, ...]) -> "Array":
    """Gives each code its weight's number, from 1, or 0 for none. reorder.cl does the same."""
    inside, number, stride = codes >= 0, 1 + 0 * codes, 1
    for size in shape[:0:-1]:
        codes, coordinate = divmod(codes, ROOM * size)
        inside, number, stride = inside & (coordinate < size), number + coordinate * stride, stride * size
    found: Array = (number + codes * stride) * (inside & (codes < shape[0]))
    return found
