"""A model's outputs in a few kilobytes, from which a later run can tell whether they have changed.

Each part of an output is summed with random weights, twice. The change of such a sum is about as large as the
norm of the changes in that part, wherever they are.
"""

import base64

import numpy as np

from tuner.kernels.core.operands import Array
from tuner.model.errors import PartError, finite_squares, part_sums, worst_of

_LARGEST = 1e30
_SPREAD = 73.9  # of a random byte


def answer_text(y: Array) -> str:
    return base64.b64encode(_weighted_sums(y).tobytes()).decode()


def change_from(text: str, y: Array) -> PartError:
    """Raises ValueError if the text is not that of an output of this shape."""
    sums = _weighted_sums(y)
    earlier = np.frombuffer(base64.b64decode(text), sums.dtype).reshape(sums.shape)
    return worst_of(((sums.astype(float) - earlier) ** 2).mean(axis=0), y.shape, finite_squares(y))


def _weighted_sums(y: Array) -> Array:
    """A NaN or an infinity counts as a large number, so that one that comes or goes is a change."""
    drawn = np.random.PCG64(0).random_raw(-(-y.size // 4)).astype("<u8").view(np.int8)[: 2 * y.size]
    values = np.nan_to_num(np.clip(y.astype(float), -_LARGEST, _LARGEST), nan=3 * _LARGEST)
    return np.array([part_sums(values * (one + 0.5) / _SPREAD) for one in drawn.reshape(2, *y.shape)], "<f4")
