"""How far a model's output is from a more exact one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tuner.kernels.core.operands import Array

_LEAST_ELEMENTS = 16  # of a part, since one value that happens to be near zero has a large relative error
_MOST_PARTS = 256  # along one axis
_SMALLEST = 0.01  # a part of smaller values counts as this large, unless the whole output is smaller


class PartError(NamedTuple):
    error: float
    part: str  # as NumPy would index it, such as [:, 4:6, :]


def relative_error(ours: Array, theirs: Array) -> float:
    """It is measured in the norm, as for a layer. Where both have the same infinity or NaN, they agree."""
    difference, sizes = _squares(ours, theirs)
    return float(np.sqrt(difference.sum() / (sizes.sum() or 1)))


def worst_part(ours: Array, theirs: Array) -> PartError:
    """A detector's boxes are far larger than its scores, so each slice along each axis has its own error."""
    difference, sizes = _squares(ours, theirs)
    return worst_of(part_sums(difference), theirs.shape, sizes)


def worst_of(differences: Array, shape: tuple[int, ...], sizes: Array) -> PartError:
    """Takes each part's sum of squared differences, and the output's squared values."""
    least = min(_SMALLEST**2, float(sizes.mean())) * part_sums(np.ones(shape, np.float32))
    scales = np.maximum(part_sums(sizes), least)
    errors = np.sqrt(differences / np.where(scales, scales, 1))
    at = int(np.argmax(errors))  # which is a NaN, if there is one
    return PartError(float(errors[at]), [name for axis in _axes(shape) for name in _names(shape, axis)][at])


def part_sums(values: Array) -> Array:
    """Sums each part of each axis."""
    values, sums = np.atleast_1d(values), []
    for axis in _axes(values.shape):
        slices = values.sum(axis=tuple(other for other in range(values.ndim) if other != axis), dtype=float)
        sums.append(np.add.reduceat(slices, _starts(values.shape, axis)))
    return np.concatenate(sums)


def finite_squares(values: Array) -> Array:
    return np.asarray(np.where(np.isfinite(values), values, 0).astype(float) ** 2)


def _squares(ours: Array, theirs: Array) -> tuple[Array, Array]:
    with np.errstate(all="ignore"):
        agree = (ours == theirs) | ((ours != ours) & (theirs != theirs))
        return np.where(agree, 0, ours.astype(float) - theirs) ** 2, finite_squares(theirs)


def _axes(shape: tuple[int, ...]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size > 1] or [0]


def _starts(shape: tuple[int, ...], axis: int) -> range:
    """Short slices are joined with their neighbours. A very small output keeps at least eight parts."""
    size, length = int(np.prod(shape)), (shape or (1,))[axis]
    wanted = min(_LEAST_ELEMENTS, max(size // 8, 1))
    step = max(-(-wanted * length // size), -(-length // _MOST_PARTS))
    return range(0, length - step + 1, step)


def _names(shape: tuple[int, ...], axis: int) -> Iterator[str]:
    starts = _starts(shape, axis)
    for start, end in zip(starts, [*starts[1:], (shape or (1,))[axis]], strict=True):
        own = f"{start}:{end}" if end > start + 1 else str(start)
        yield f"[{', '.join(own if other == axis else ':' for other in range(len(shape)))}]"
