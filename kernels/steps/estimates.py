"""What a formula means, in NumPy and float64. Kernels are checked against it.

It is computed at chosen positions only, so that a sample of a large step costs little. Each value comes with
the error that rounding may have given it on a device.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tuner.kernels.core.operands import Array
from tuner.kernels.steps.formula import Apply, Formula, Whole
from tuner.kernels.steps.operations import OPERATIONS, WHOLE_TYPES, Operation, as_value
from tuner.kernels.steps.view import Index, Storage, View

Read = Callable[[Storage, Array], Array]  # the values of a tensor at these offsets

ROUNDING = 1e-5  # of one operation in float32, with room for a driver's rough functions
FLOAT = np.finfo(np.float32)
_LARGEST = float(FLOAT.max) * (1 + 1e-8)  # that still rounds to a float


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
    for term, kind in zip(formula.terms, formula.types, strict=True):
        if isinstance(term, Apply):
            operands = [terms[number] for number in term.operands]
            terms.append(_applied(OPERATIONS[term.operation], operands, rounded=kind == "float"))
        elif isinstance(term, View):
            terms.append(given.get(term.storage) or Estimate(viewed(term, at, read), np.zeros(())))
        else:
            value = term.value if isinstance(term, Whole) else term
            terms.append(Estimate(np.full(at.shape, value, exact_element(kind)), np.zeros(())))
    return Estimate(*np.broadcast_arrays(*terms[-1]))


def reduced(operation: str, terms: Estimate) -> Estimate:
    """Combines the terms along their last axis with one of `REDUCTIONS`."""
    values, errors = terms
    combine: Any = OPERATIONS[operation].numpy
    results, taps = combine.reduce(values, axis=-1, dtype=values.dtype), values.shape[-1]
    rounding = ROUNDING * (1 + taps / 4096) * (values.dtype.kind == "f")
    if operation in ("max", "min"):  # only a term that could be the extreme one counts
        ends = (combine.reduce(values + sign * errors, axis=-1) for sign in (-1, 1))
        return Estimate(results, np.maximum(*(_apart(end, results) for end in ends)))
    if operation == "mul":
        shares = rounding + np.where(errors, errors / np.abs(values), 0).sum(axis=-1)
        sizes = np.exp(np.abs(np.log(np.abs(values) + (values == 0))).sum(axis=-1)) * bool(rounding)
        return Estimate(results, np.where(sizes < FLOAT.max, np.abs(results) * shares, np.nan))
    # A sum of many terms has many roundings, and each is in proportion to what has been summed so far.
    sizes = np.abs(values).sum(axis=-1)
    return Estimate(results, np.where(sizes < FLOAT.max, errors.sum(axis=-1) + rounding * sizes, np.nan))


def exact_element(kind: str) -> str:
    """Returns the NumPy type in which values of a formula's type are estimated."""
    return kind if kind in WHOLE_TYPES else "float64"


def viewed(view: View, at: Array, read: Read) -> Array:
    """An index that is out of range reads the first element, as it does in a kernel."""
    places, inside = offsets(view.index, at), np.full(at.shape, True)
    for table, entry, stride, size in view.lookups:
        entries = _stored(table, offsets(entry, at), read).astype(int)
        if size:
            entries = np.where((entries >= -size) & (entries < size), entries % size, 0)
        places = places + entries * stride
    for coordinate, size in view.bounds:
        inside &= (offsets(coordinate, at) >= 0) & (offsets(coordinate, at) < size)
    places = places * inside
    assert places.min() >= 0 and places.max() < view.storage.size
    values = _stored(view.storage, places, read).astype(exact_element(view.type))
    return np.where(inside, values, as_value(view.fill, view.type)) if view.bounds else values


def _stored(storage: Storage, places: Array, read: Read) -> Array:
    return read(storage, places) if storage.values is None else np.asarray(storage.values[places])


def _applied(operation: Operation, operands: Sequence[Estimate], *, rounded: bool) -> Estimate:
    """Each operand is moved by its error, both ways, to see what that does to the result.

    An infinity is exact, as are the values at the end of a float's range, since masks are made of both.
    """
    exact = [operand.values for operand in operands]
    values = np.asarray(operation.numpy(*exact))
    sizes = np.where(np.isinf(values), 0, np.abs(values)) if rounded else np.zeros(values.shape)
    errors = np.where(sizes < _LARGEST, ROUNDING * sizes + FLOAT.tiny * rounded, np.nan)
    for number, (own, error) in enumerate(operands):
        if error.any():
            ends = (np.where(error, own + sign * error, own).astype(own.dtype) for sign in (-1, 1))
            moved = (operation.numpy(*exact[:number], one, *exact[number + 1 :]) for one in ends)
            errors += np.maximum(*(_apart(one, values) for one in moved))
            if not rounded or own.dtype.kind != "f":  # these cannot pass on that the error is unknown
                errors += 0 * error
    return Estimate(values, errors)


def _apart(one: Array, other: Array) -> Array:
    return np.where(one == other, 0, np.abs(one.astype(float) - other))
