"""What a model's steps mean, in NumPy. The self-test checks the kernels against it."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.operands import Array
from tuner.kernels.operators.steps import Apply, Formula, Reduction, Step
from tuner.kernels.operators.view import Index, Storage, View
from tuner.model.graph.builder import Graph

_Memory = dict[Storage, Array]

_OPERATIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "sqrt": np.sqrt,
    "exp": np.exp,
    "erf": np.vectorize(math.erf),
    "tanh": np.tanh,
    "sigmoid": lambda x: 0.5 + 0.5 * np.tanh(x / 2),
}


def interpret(graph: Graph, steps: Sequence[Step], feed: Mapping[str, Array]) -> list[Array]:
    memory = {view.storage: feed[name].astype(float).ravel() for name, view in graph.inputs.items()}
    for step in steps:
        _run(step, memory)
    return [memory[view.storage].reshape(view.shape) for view in graph.outputs.values()]


def _run(step: Step, memory: _Memory) -> None:
    if step.before:
        _run(step.before, memory)
    if isinstance(source := step.source, Reduction):
        terms = _values(source.formula, memory).reshape(source.result.size, -1)
        memory[source.result] = terms.sum(axis=1) if source.operation == "add" else terms.max(axis=1)
    elif source:
        memory[source.result] = _convolved(source.layer, memory[source.input], source.weights).ravel()
    if source:  # as the kernels assume
        (result,) = step.formula.reading(source.result)
        assert (_offsets(result.index).ravel() == np.arange(source.result.size)).all()
    out = memory.setdefault(step.out.storage, np.full(step.out.storage.size, np.nan))
    out[_offsets(step.out.index)] = _values(step.formula, memory)


def _values(formula: Formula, memory: _Memory) -> Array:
    terms: list[Array] = []
    for term in formula.terms:
        if isinstance(term, Apply):
            terms.append(_OPERATIONS[term.operation](*(terms[number] for number in term.operands)))
        else:
            terms.append(_read(term, memory) if isinstance(term, View) else np.full(formula.shape, term))
    return terms[-1]


def _read(view: View, memory: _Memory) -> Array:
    offsets, inside = _offsets(view.index), np.full(view.shape, True)
    for table, entry, stride in view.lookups:
        assert table.values is not None
        offsets = offsets + table.values[_offsets(entry)].astype(int) * stride
    for coordinate, size in view.bounds:
        inside &= (_offsets(coordinate) >= 0) & (_offsets(coordinate) < size)
    assert (offsets[inside] >= 0).all()
    values = memory[view.storage] if view.storage.values is None else view.storage.values
    return np.where(inside, values[offsets * inside], view.fill)


def _offsets(index: Index) -> Array:
    return np.asarray(np.tensordot(np.array(index.strides, int), np.indices(index.shape), 1) + index.offset)


def _convolved(layer: Layer, x: Array, weights: Array) -> Array:
    x = np.pad(x.reshape(layer.input_shape), [(0, 0), layer.padding[:2], layer.padding[2:], (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, layer.span, (1, 2))
    (down, across), (gap_y, gap_x) = layer.stride, layer.dilation
    windows = windows[:, ::down, ::across, :, ::gap_y, ::gap_x]
    grouped = windows.reshape(*windows.shape[:3], layer.groups, -1)
    filters = weights.reshape(layer.groups, layer.group_out_channels, -1)
    return np.asarray(np.einsum("nyxgk,gok->nyxgo", grouped, filters))
