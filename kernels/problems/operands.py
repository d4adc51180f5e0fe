"""Seeded random values for a step, and its right answers on them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import PEAK_FACTOR, Limits
from tuner.kernels.core.operands import Array, Operands
from tuner.kernels.core.plan import Buffer
from tuner.kernels.core.problem import StepProblem
from tuner.kernels.problems.steps import step_of
from tuner.kernels.reference.convolution import Box, Reference
from tuner.kernels.reference.random_operands import STRIP_ELEMENTS, RandomOperands
from tuner.kernels.steps.code import LARGEST_HALF
from tuner.kernels.steps.constants import constant_buffers
from tuner.kernels.steps.convolution import Conv
from tuner.kernels.steps.convolution.product import Product
from tuner.kernels.steps.estimates import ROUNDING, Estimate, evaluated, exact_element, offsets
from tuner.kernels.steps.model_plan import FLAGS
from tuner.kernels.steps.operations import BYTE_TYPES, OPERATIONS, WHOLE_TYPES, as_value, value_type
from tuner.kernels.steps.positions import WIDEST
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Storage

Part = Callable[[], tuple[Array, Array]]  # computes some offsets in the output, and the answers there

_PATTERN = 65521  # values that repeat through an input. It is a prime, so that no stride meets it.
_SAMPLED_PARTS = 8
_ILL_CONDITIONED = 30  # times the error that rounding gives nine in ten of the answers, at most


def patterns(inputs: Sequence[Buffer], step: Step | None = None, seed: int = 0) -> list[Array]:
    """Returns, for each input, random values that fill it when they are repeated.

    The inputs are what the `step` reads, or else those of a whole model, whose indices are all 0 or 1.
    """
    rng, found = np.random.default_rng(seed), []
    signed = step and not any(OPERATIONS[name].positive for name in step.operations)
    lookups = [one for own in (step.formulas if step else ()) for view in own.views for one in view.lookups]
    for number, buffer in enumerate(inputs):
        count = min(math.prod(buffer.shape), _PATTERN)
        values: Array = 2 * rng.standard_normal(count) if signed else rng.random(count)
        if value_type(buffer.element) != "float":
            sizes = [one.size for one in lookups if step and one.table is step.reads[number]]
            least = np.iinfo(buffer.element).min if step and buffer.element in BYTE_TYPES else 0
            values = rng.integers(least, min([_most_whole(buffer.element, bool(step)), *sizes]), size=count)
        found.append(values.astype(buffer.element))
    return found


def _most_whole(element: str, of_step: bool) -> int:
    """A step's whole numbers are few, so that some are equal."""
    return 2 if element == "bool" else 128 if element.endswith("8") else 8 if of_step else 2


def repeated(pattern: Array, buffer: Buffer) -> Iterator[Array]:
    """Yields the pieces that fill the buffer with the pattern."""
    piece, size = np.tile(pattern, 16), math.prod(buffer.shape)
    return (piece[: size - start] for start in range(0, size, len(piece)))


class StepOperands:
    """`buffers` are those that any plan of the step may share with its caller."""

    def __init__(self, problem: StepProblem, seed: int) -> None:
        self._layer, self._rng = problem.layer, np.random.default_rng([seed, 1])
        self._randoms = cache(lambda layer: RandomOperands(replace(layer, bias=False), seed))
        typed = step_of(problem, self._constants, self._weights)
        self._step, self._output, inputs = typed.step, typed.output, typed.inputs
        drawn = patterns(list(inputs.values()), self._step, seed)
        self._patterns = dict(zip(inputs, drawn, strict=True))
        self._inputs = {buffer: self._patterns[storage] for storage, buffer in inputs.items()}
        given = constant_buffers(self._step.formulas) | self._step.source.given
        given[FLAGS] = np.pad(given["epilogue"], (WIDEST, 0))
        self._given = {Buffer(name, "given", one.shape, one.dtype.name): one for name, one in given.items()}
        self.buffers = (*self._inputs, self._output, *self._given)

    def pieces(self, buffer: Buffer) -> Iterator[Array]:
        if buffer in self._inputs:
            return repeated(self._inputs[buffer], buffer)
        return iter([self._given[buffer]])

    def parts(self, *, whole: bool) -> list[Part]:
        """Covers all of the output, or else its two ends and some places between them."""
        if self._layer:
            randoms = self._randoms(self._layer)
            sums = self._sums(self._layer)
            return [
                partial(self._of_box, sums, box) for box in (randoms.strips if whole else randoms.sample)()
            ]
        (run, reads), size = self._step.source.sampling(), self._step.out.size
        length = run * max(1, STRIP_ELEMENTS // (1 if whole else 8 * _SAMPLED_PARTS) // reads)
        starts = list(range(0, size, length))
        if not whole and len(starts) > _SAMPLED_PARTS:
            starts[1:-1] = self._rng.choice(starts[1:-1], _SAMPLED_PARTS - 2, replace=False).tolist()
        return [partial(self._of_positions, start, min(start + length, size)) for start in starts]

    def _weights(self, layer: Layer, zero: int | None) -> Array:
        """The patterns are twice as large as a layer's own random input. Trained bytes are mostly small."""
        if zero is None:
            return self._randoms(layer).operands.weights / 2
        drawn = self._rng.integers(-128, 128, layer.weight_shape, np.int16)
        shrunk = drawn >> self._rng.integers(6, size=drawn.shape, dtype=np.int16)
        return np.asarray(np.clip(zero + shrunk + (shrunk < 0), -128, 127).astype(np.int8))

    def _constants(self, size: int, element: str, typical: float | None) -> Array:
        if typical is not None and element != "bool":
            return self._near(as_value(typical, element), size, element)
        if value_type(element) != "float":
            return self._rng.integers(element != "bool", 2 if element == "bool" else 4, size).astype(element)
        return (0.5 + self._rng.random(size, np.float32)).astype(element, copy=False)

    def _near(self, typical: float, size: int, element: str) -> Array:
        """Whole numbers stay nearer than floats, since some are shifts. Many bytes are weights."""
        if size == 1:
            return np.full(1, typical, element)
        if element in BYTE_TYPES and size > 2:
            return np.frombuffer(self._rng.bytes(size), element)
        if element in WHOLE_TYPES:
            steps = self._rng.integers(2 + abs(int(typical)) // 16, size=size)
            return np.asarray((typical - np.sign(typical) * steps).astype(element))
        return (typical * (0.5 + self._rng.random(size))).astype(element)

    def _read(self, storage: Storage, places: Array) -> Array:
        return np.take(self._patterns[storage], places % _PATTERN)

    def _sums(self, layer: Layer) -> Reference:
        """The layers' own reference takes a fraction of the time that the interpreter would."""
        source = self._step.source
        assert isinstance(source, Conv)
        pattern, (first, total) = self._patterns[source.input], source.input_slice or (0, layer.in_channels)
        pool = np.resize(pattern, len(pattern) + layer.width * total)

        def read(box: Box) -> Array:
            starts = _first_pixels(box, layer.height, layer.width) * total % len(pattern)
            values: Array = sliding_window_view(pool, len(box.columns) * total)[starts]
            return values.reshape(*box.shape, total)[..., first : first + layer.in_channels]

        weights = source.filters(self._read) if isinstance(source, Product) else source.given["weights"]
        if layer.quantised:
            pool, weights = (
                one.astype(np.int16) - zero
                for one, zero in zip((pool, weights), source.zero_points, strict=True)
            )
        return Reference(layer, Operands(weights), read)

    @np.errstate(all="ignore")
    def _of_box(self, sums: Reference, box: Box) -> tuple[Array, Array]:
        layer, result = self._layer, self._step.source.result
        assert layer and result
        starts = _first_pixels(box, layer.out_height, layer.out_width) * layer.out_channels
        at = (starts[..., None] + np.arange(len(box.columns) * layer.out_channels)).ravel()
        exact, error = sums(box).ravel().astype(exact_element(result.type)), ROUNDING * (not layer.quantised)
        if error and self._step.out.type != "float":  # any error that is allowed may change a whole number
            error = PEAK_FACTOR * Limits().error_limit(layer.dtype) * np.sqrt(np.mean(exact**2))
        given = {result: Estimate(exact, np.array(error))}
        return self._answers(at, evaluated(self._step.formula, at, self._read, given))

    @np.errstate(all="ignore")
    def _of_positions(self, start: int, stop: int) -> tuple[Array, Array]:
        at = np.arange(start, stop)
        return self._answers(at, self._step.estimate(at, self._read, Limits()))

    def _answers(self, at: Array, estimate: Estimate) -> tuple[Array, Array]:
        """An answer is NaN where a right kernel may give any value, as it may beside a pole."""
        values, errors = estimate
        known = np.isfinite(values + errors)
        if self._step.out.type != "float":
            known &= errors == 0
        elif known.any():
            usual = np.quantile(errors[known][:: 1 + known.size // 4096 * 2], 0.9)
            known &= errors <= _ILL_CONDITIONED * usual + ROUNDING
        if self._output.element == "float16":  # a guard spoils an overflow's whole vector
            known &= ~np.isin(at // WIDEST, at[~(np.abs(values) < LARGEST_HALF / 2)] // WIDEST)
        return offsets(self._step.out.index, at), np.where(known, values, np.nan).astype(np.float32)


def _first_pixels(box: Box, height: int, width: int) -> Array:
    """Returns the number of the first pixel in each of the box's rows."""
    return np.asarray((np.array(box.images)[:, None] * height + np.array(box.rows)) * width + box.columns[0])
