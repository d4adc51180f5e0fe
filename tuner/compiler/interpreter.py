"""What a model's steps mean, in NumPy and float64. Kernels are checked against it.

A step is computed at chosen positions only, so that a sample of a large one costs little. Each value comes
with the error that rounding may have given it on a device.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tuner.compiler.graph.builder import Graph
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.steps.steps import Apply, Conv, Formula, Reduction, Step
from tuner.kernels.steps.view import Index, Storage, View

Read = Callable[[Storage, Array], Array]  # the values of a tensor at these offsets

_ROUNDING = 1e-5  # of one operation in float32, with room for a driver's rough functions
_FLOAT = np.finfo(np.float32)
_AT_ONCE = 1 << 22  # weights that are held in float64
_OPERATIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "weigh": lambda x, weight: np.where(weight == 0, 0, x * weight),
    "div": np.divide,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "sqrt": np.sqrt,
    "exp": np.exp,
    "erf": np.vectorize(math.erf),
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


class Estimate(NamedTuple):
    """Exact values, and how far a device's may typically lie from each. No error is known where it is NaN."""

    values: Array
    errors: Array


def interpret(graph: Graph, steps: Sequence[Step], feed: Mapping[str, Array]) -> list[Array]:
    memory = {view.storage: feed[name].astype(float).ravel() for name, view in graph.inputs.items()}
    for step in steps:
        at = np.arange(step.out.size)
        values, _ = estimate(step, at, lambda storage, places: memory[storage][places], Limits())
        out = memory.setdefault(step.out.storage, np.full(step.out.storage.size, np.nan))
        out[offsets(step.out.index, at)] = values
    return [memory[view.storage].reshape(view.shape) for view in graph.outputs.values()]


def estimate(step: Step, at: Array, read: Read, limits: Limits) -> Estimate:
    """The step's output at the positions of these numbers. A convolution may err as much as `limits` say."""
    source, given = step.source, {}
    with np.errstate(all="ignore"):
        if source:
            (result,) = step.formula.reading(source.result)
            assert (offsets(result.index, at) == at).all(), "the kernels assume it"
        if isinstance(source, Reduction):
            given[source.result] = _reduced(source, at, read)
        elif source:
            limit = max(one.error_limit(source.layer.dtype) for one in (limits, Limits()))
            given[source.result] = _convolved(source, at, _reader(step, read, limits), limit)
        return _evaluated(step.formula, at, read, given)


def offsets(index: Index, at: Array) -> Array:
    """Those of the positions with these numbers."""
    moves = (at // place % size * stride for place, size, stride in index.digits() if stride)
    return sum(moves, np.full(at.shape, index.offset))


def _reader(step: Step, read: Read, limits: Limits) -> Read:
    """What the step's convolution reads, which the step before it computes if there is one."""

    def computed(_: Storage, places: Array) -> Array:
        assert step.before
        distinct, numbers = np.unique(places, return_inverse=True)
        return np.asarray(estimate(step.before, distinct, read, limits).values[numbers])

    return computed if step.before else read


def _evaluated(formula: Formula, at: Array, read: Read, given: Mapping[Storage, Estimate]) -> Estimate:
    terms: list[Estimate] = []
    for term in formula.terms:
        if isinstance(term, Apply):
            terms.append(_applied(_OPERATIONS[term.operation], [terms[number] for number in term.operands]))
        elif isinstance(term, View):
            terms.append(given.get(term.storage) or Estimate(_viewed(term, at, read), np.zeros(())))
        else:
            terms.append(Estimate(np.full(at.shape, term), np.zeros(())))
    return Estimate(*np.broadcast_arrays(*terms[-1]))


def _applied(operation: Callable[..., Array], operands: Sequence[Estimate]) -> Estimate:
    """Each operand is moved by its error, both ways, to see what that does to the result."""
    exact = [operand.values for operand in operands]
    values = operation(*exact)
    errors = np.where(np.abs(values) < _FLOAT.max, _ROUNDING * np.abs(values) + _FLOAT.tiny, np.nan)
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


def _reduced(reduction: Reduction, at: Array, read: Read) -> Estimate:
    taps = math.prod(reduction.formula.shape) // reduction.result.size
    terms, errors = _evaluated(reduction.formula, at[:, None] * taps + np.arange(taps), read, {})
    if reduction.operation == "max":
        return Estimate(terms.max(axis=1), errors.max(axis=1))
    # A sum of many terms has many roundings, and each is in proportion to what has been summed so far.
    sizes = np.abs(terms).sum(axis=1)
    errors = errors.sum(axis=1) + _ROUNDING * (1 + taps / 4096) * sizes
    return Estimate(terms.sum(axis=1), np.where(sizes < _FLOAT.max, errors, np.nan))


def _convolved(conv: Conv, at: Array, read: Read, limit: float) -> Estimate:
    layer, channel = conv.layer, at % conv.layer.out_channels
    pixels, pixel = np.unique(at // layer.out_channels, return_inverse=True)
    image, y, x = (one[:, None, None, None] for one in np.unravel_index(pixels, layer.output_shape[:3]))
    inputs, down, across = np.ogrid[: layer.in_channels, : layer.kernel[0], : layer.kernel[1]]
    y = y * layer.stride[0] + down * layer.dilation[0] - layer.padding[0]
    x = x * layer.stride[1] + across * layer.dilation[1] - layer.padding[2]
    inside = (y >= 0) & (y < layer.height) & (x >= 0) & (x < layer.width)
    places = ((image * layer.height + y) * layer.width + x) * inside * layer.in_channels + inputs
    values = read(conv.input, places).astype(float)
    windows = np.where(inside, values, 0).reshape(len(pixels), layer.groups, -1).transpose(1, 2, 0)
    filters = conv.weights.reshape(layer.groups, layer.group_out_channels, -1)
    sums, norms = [], []
    for block in np.array_split(filters, 1 + filters.size // _AT_ONCE, axis=1):
        sums.append(block.astype(float) @ windows)
        norms.append(np.linalg.norm(block.astype(float), axis=2))
    results = np.concatenate(sums, axis=1).reshape(layer.out_channels, -1)[channel, pixel]
    typical = np.concatenate(norms, axis=1).ravel()[channel] * np.sqrt(np.mean(values**2))
    sizes = np.hypot(typical, results)
    return Estimate(results, np.where(sizes < _FLOAT.max / 16, limit * sizes + _FLOAT.tiny, np.nan))
