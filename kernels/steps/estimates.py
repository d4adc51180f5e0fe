"""What a formula means, in NumPy and float64. Kernels are checked against it.

It is computed at chosen positions only, so that a sample of a large step costs little. Each value comes with
the error that rounding may have given it on a device.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tuner.kernels.core.operands import Array
from tuner.kernels.steps.formula import Apply, Formula
from tuner.kernels.steps.operations import OPERATIONS
from tuner.kernels.steps.view import Index, Storage, View

Read = Callable[[Storage, Array], Array]  # the values of a tensor at these offsets

ROUNDING = 1e-5  # of one operation in float32, with room for a driver's rough functions
FLOAT = np.finfo(np.float32)


class Estimate(NamedTuple):
    """A device's values may typically lie `errors` from these exact ones. An error of NaN is unknown."""

    values: Array
    errors: Array


def offsets(index: Index, at: Array) -> Array:
    """Returns the offsets of the positions with these numbers."""
    moves = (at // place % size * stride for place, size, stride in index.digits() if stride)
    return sum(moves, np.full(at.shape, index.offset))


def evaluated(formula: Formula, at: Array, read: Read, given: Mapping[Storage, Estimate]) -> Estimate:
    terms: list[Estimate] = []
    for term in formula.terms:
        if isinstance(term, Apply):
            terms.append(
                _applied(OPERATIONS[term.operation].numpy, [terms[number] for number in term.operands])
            )
        elif isinstance(term, View):
            terms.append(given.get(term.storage) or Estimate(_viewed(term, at, read), np.zeros(())))
        else:
            terms.append(Estimate(np.full(at.shape, term), np.zeros(())))
    return Estimate(*np.broadcast_arrays(*terms[-1]))


def _applied(operation: Callable[..., Array], operands: Sequence[Estimate]) -> Estimate:
    """Each operand is moved by its error, both ways, to see what that does to the result."""
    exact = [operand.values for operand in operands]
    values = operation(*exact)
    errors = np.where(np.abs(values) < FLOAT.max, ROUNDING * np.abs(values) + FLOAT.tiny, np.nan)
    for number, (own, error) in enumerate(operands):
        if error.any():
            moved = (
                operation(*exact[:number], one, *exact[number + 1 :]) for one in (own - error, own + error)
            )
            errors += np.maximum(*(np.abs(one - values) for one in moved))
    return Estimate(values, errors)


def _viewed(view: View, at: Array, read: Read) -> Array:
    places, inside = offsets(view.index, at), np.full(at.shape, True)
    for table, entry, stride in view.lookups:
        assert table.values is not None
        places = places + table.values[offsets(entry, at)].astype(int) * stride
    for coordinate, size in view.bounds:
        inside &= (offsets(coordinate, at) >= 0) & (offsets(coordinate, at) < size)
    places = places * inside
    assert places.min() >= 0 and places.max() < view.storage.size
    values = read(view.storage, places) if view.storage.values is None else view.storage.values[places]
    return np.where(inside, values.astype(float), view.fill)
