"""How a generated function numbers its positions, and which of them share a vector.

It gets the number of the first as `at`. Where the last axes are a reduction's taps, `at` counts along the
others and `tap` along those.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tuner.kernels.steps.view import Digit, Index, View

WIDEST = 16  # of vectors


@dataclass
class Positions:
    """A vector has `width` neighbours along `at`, or else `along_taps`."""

    width: int
    tap_axes: int = 0
    along_taps: bool = False
    aligned: bool = True  # the number of a vector's first position is a multiple of `width`
    channels: int = (
        0  # of a convolution, whose function gets the number of the `channel` in the place of `tap`
    )
    uses_at: bool = False  # is set once an offset needs it

    def lane_stride(self, index: Index) -> int:
        return self.first_digit(index).stride

    def is_vector(self, index: Index) -> bool:
        whole = self.aligned and self.lane_stride(index) == 1 and self.alignment(index) % self.width == 0
        return whole or self.width == 1

    def offset(self, index: Index) -> str:
        parts = [str(index.offset)]
        for name, part in zip(("at", "tap"), self._split(index), strict=True):
            for place, size, stride in part.digits():
                number, count = name, part.size
                if self.channels and self.channels % (place * size) == 0:
                    number, count = "channel", self.channels
                if stride:
                    self.uses_at |= number == "at"
                    wrapped = f" % {size}u" if place * size < count else ""
                    parts.append(f"(int)({number} / {place}u{wrapped}) * {stride}")
        return f"({' + '.join(parts)})"

    def first_digit(self, index: Index) -> Digit:
        """Returns the digit that a vector's lanes count along."""
        return next(iter(self._split(index)[self.along_taps].digits()), Digit(1, 1, 0))

    def alignment(self, index: Index) -> int:
        """Returns what divides the offset wherever the first digit starts."""
        parts = self._split(index)
        others = parts[self.along_taps].digits()[1:] + parts[not self.along_taps].digits()
        return math.gcd(WIDEST, index.offset, *(digit.stride for digit in others))

    def _split(self, index: Index) -> tuple[Index, Index]:
        cut = len(index.shape) - self.tap_axes
        return Index(index.shape[:cut], index.strides[:cut]), Index(index.shape[cut:], index.strides[cut:])


def widest(most: int, views: Iterable[View], tap_axes: int = 0, *, along_taps: bool = False) -> int:
    """Returns the widest vector, up to `most`, whose lanes each view spaces evenly and pads alike."""
    numbers, positions = [most], Positions(1, tap_axes, along_taps)
    for view in views:
        numbers += [positions.first_digit(index).size for index in view.indexes()]
        for coordinate, size in view.bounds:
            if stride := positions.lane_stride(coordinate):
                others = (other for other in coordinate.strides if other != 1)
                numbers += [size, positions.alignment(coordinate), *others] if stride == 1 else [1]
    return math.gcd(*numbers)
