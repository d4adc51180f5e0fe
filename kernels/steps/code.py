"""Formulas as OpenCL C functions, for the kernels that declare them.

A function computes a vector of neighbouring positions. It gets the number of the first as `at`, and a
reduction's also gets the number of its `tap`. The macro TENSORS declares the buffers that the functions of
one kernel read, and `tensors` passes them on.

A guarded store looks at what it stores. It raises flags for a value that is unfit, and stores NaN instead, so
that no later clip can turn that value into a plausible one. model_plan.py says where the flags are.
"""

import itertools
import math
from collections.abc import Iterable, Mapping
from enum import IntEnum

import numpy as np

from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Program
from tuner.kernels.core.source import C_TYPES, Defines, arithmetic, extended, float_literal, program
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import round_up
from tuner.kernels.steps.formula import Apply, Formula
from tuner.kernels.steps.model_plan import OWN_CONSTANTS, OWN_FLAG
from tuner.kernels.steps.operations import OPERATIONS
from tuner.kernels.steps.view import Digit, Index, Storage, View

LARGEST_HALF = 65504.0
WIDEST = 16  # of vectors
_READS = {"float": "GLOBAL_VEC(float, {0}, {1})", "half": "WIDEN({0}, READ(half, {0}, {1}))"}


class Unfit(IntEnum):
    """A guard writes one of these into its step's flag."""

    TOO_LARGE = 1  # for a half
    NOT_A_NUMBER = 2  # in a step that can make one out of good values


class Code:
    """Collects the generated part of a step's kernel.

    `elements` has the type of each tensor that is in memory, and `formulas` are all of the step's.
    """

    def __init__(self, elements: Mapping[Storage, str], formulas: Iterable[Formula]) -> None:
        self._elements, self._constants = elements, _constant_starts(formulas)
        self._names: dict[Storage, str] = {}  # of the other buffers, in the order of their arguments
        self.guarded = False  # the kernel's constants then follow the flags
        self.text = ""

    @property
    def tensors(self) -> dict[str, Storage]:
        return {name: storage for storage, name in self._names.items()}

    @property
    def arguments(self) -> tuple[str, ...]:
        """Returns what a launch passes for TENSORS. The buffer of constants is called `epilogue` there."""
        return "epilogue", *self._names.values(), *[OWN_FLAG, OWN_CONSTANTS] * self.guarded

    def program(self, target: Target, defines: Defines, file: str) -> Program:
        """Returns the kernel in that file, followed by the functions."""
        return extended(
            program(target, {**arithmetic("float32"), **defines}, file), self.defines(), self.text
        )

    def function(
        self, name: str, formula: Formula, width: int, *, result: Storage | None = None, tap_axes: int = 0
    ) -> None:
        """Adds `name(result, at, tap, tensors)`. Its `result` stands for the views of that storage."""
        self._function(name, formula, {result: "result"}, _Positions(width, tap_axes))

    def convolution_function(
        self,
        name: str,
        formula: Formula,
        width: int,
        result: Storage | None,
        channels: int,
        *,
        half_sums: bool,
    ) -> bool:
        """Adds one with `channel` for `tap`, so that reads can be shared. Says whether it needs `at`.

        With `half_sums`, a sum that overflowed becomes NaN, which the formula keeps for a guard to find.
        """
        positions = _Positions(width, channels=channels)
        self._function(
            name, formula, {result: "result + 0.0f * result" if half_sums else "result"}, positions
        )
        return positions.uses_at

    def store(self, name: str, out: View, width: int, *, guard_nan: bool = False) -> None:
        """Adds `name(out, values, at, tensors)`. Halves are guarded, except in an output that is float16."""
        kind, positions = C_TYPES[self._elements[out.storage]], _Positions(width)
        offset, stride = positions.offset(out.index), positions.lane_stride(out.index)
        if positions.is_vector(out.index):
            write = f"WRITE({kind}, {width}, to, values);"
        else:
            write = " ".join(f"WRITE({kind}, 1, to + {i * stride}, values.s{i:x});" for i in range(width))
        tests = {}
        if kind == "half" and not out.storage.name:
            tests[Unfit.TOO_LARGE] = f"fabs(values) > {_literal(LARGEST_HALF)}"
        if guard_nan:
            tests[Unfit.NOT_A_NUMBER] = "values != values"
        guards = "else ".join(
            f"if ({'any' * (width > 1)}({test})) "
            f"{{ FLAGS[0] = FLAGS[own_flag] = {unfit:d}; values = (float{width})(NAN); {write} }}\n"
            for unfit, test in tests.items()
        )
        self.guarded |= bool(tests)
        self.text += (
            f"INLINE void {name}(__global OUT_TYPE *out, float{width} values, uint at, TENSORS)\n"
            f"{{\n__global {kind} *to = (__global {kind} *)out + {offset};\n{write}\n{guards}}}\n"
        )

    def defines(self, *more: tuple[str, str]) -> dict[str, str]:
        """`more` are further arguments, each as its type and its name."""
        own = [
            (f"__global const {C_TYPES[self._elements[of]]} *restrict", name)
            for of, name in self._names.items()
        ]
        arguments = [(f"__global {'' if self.guarded else 'const '}float *restrict", "constants"), *own]
        arguments += [("int", "own_flag"), ("int", "own_constants")] * self.guarded + list(more)
        return {
            "FLAGS": "((__global int *)constants)",
            "CONSTANTS": "(constants + own_constants)" if self.guarded else "constants",
            "TENSORS": ", ".join(map(" ".join, arguments)),
            "tensors": ", ".join(name for _, name in arguments),
        }

    def _function(
        self, name: str, formula: Formula, given: Mapping[Storage | None, str], positions: "_Positions"
    ) -> None:
        kind, lines = f"float{positions.width}", []
        for number, term in enumerate(formula.terms):
            if isinstance(term, Apply):
                value = OPERATIONS[term.operation].c.format(*(f"term{operand}" for operand in term.operands))
            elif isinstance(term, View):
                value = given.get(term.storage) or self._read(term, positions)
            else:
                value = f"({kind})({_literal(term)})"
            lines.append(f"const {kind} term{number} = {value};\n")
        second = "channel" if positions.channels else "tap"
        self.text += (
            f"INLINE {kind} {name}({kind} result, uint at, uint {second}, TENSORS)\n"
            f"{{\n{''.join(lines)}return term{len(lines) - 1};\n}}\n"
        )

    def _read(self, view: View, positions: "_Positions") -> str:
        width, offset = positions.width, positions.offset(view.index)
        for table, entry, stride in view.lookups:
            offset = f"({offset} + (int)({self._pointer(table)})[{positions.offset(entry)}] * {stride})"
        kind = "float" if view.storage.values is not None else C_TYPES[self._elements[view.storage]]
        pointer = f"{self._pointer(view.storage)} + {offset}"
        read = _READS.get(kind, f"CONVERT(float, {{0}})(GLOBAL_VEC({kind}, {{0}}, {{1}}))")
        if positions.is_vector(view.index) and all(lookup.stride % width == 0 for lookup in view.lookups):
            value = read.format(width, pointer)
        else:
            stride = positions.lane_stride(view.index)
            lanes = (read.format(1, f"{pointer} + {i * stride}") for i in range(width if stride else 1))
            value = f"(float{width})({', '.join(lanes)})"
        if not view.bounds:
            return value
        inside = " & ".join(f"((uint){positions.offset(at)} < {size}u)" for at, size in view.bounds)
        return f"({inside}) ? {value} : (float{width})({_literal(view.fill)})"

    def _pointer(self, storage: Storage) -> str:
        if storage.values is None:
            return self._names.setdefault(storage, f"tensor{len(self._names)}")
        return f"CONSTANTS + {self._constants[storage]}"


def constants_of(formulas: Iterable[Formula]) -> Array:
    """Returns the values of the buffer `constants`, which are the same however the step is run."""
    starts = _constant_starts(formulas)
    values = np.zeros(max(sum(round_up(one.size, WIDEST) for one in starts), WIDEST), np.float32)
    for storage, start in starts.items():
        values[start : start + storage.size] = storage.values
    return values


def _constant_starts(formulas: Iterable[Formula]) -> dict[Storage, int]:
    views = (view for formula in formulas for view in formula.views)
    read = (one for view in views for one in (*(lookup.table for lookup in view.lookups), view.storage))
    constants = dict.fromkeys(one for one in read if one.values is not None)
    starts = itertools.accumulate((round_up(one.size, WIDEST) for one in constants), initial=0)
    return dict(zip(constants, starts, strict=False))


def widest(most: int, views: Iterable[View], tap_axes: int = 0) -> int:
    """Returns the widest vector, up to `most`, whose lanes each view spaces evenly and pads alike."""
    numbers = [most]
    for view in views:
        for index in view.indexes():
            numbers.append(_first_digit(index, tap_axes).size)
        for coordinate, size in view.bounds:
            if stride := _first_digit(coordinate, tap_axes).stride:
                others = (other for other in coordinate.strides if other != 1)
                numbers += [size, _alignment(coordinate, tap_axes), *others] if stride == 1 else [1]
        numbers += [1 for lookup in view.lookups if _first_digit(lookup.entry, tap_axes).stride]
    return math.gcd(*numbers)


class _Positions:
    """Writes the offset of an index, from the numbers that a function is given."""

    def __init__(self, width: int, tap_axes: int = 0, channels: int = 0) -> None:
        self.width, self._tap_axes, self.channels = width, tap_axes, channels
        self.uses_at = False

    def lane_stride(self, index: Index) -> int:
        return _first_digit(index, self._tap_axes).stride

    def is_vector(self, index: Index) -> bool:
        aligned = self.lane_stride(index) == 1 and _alignment(index, self._tap_axes) % self.width == 0
        return aligned or self.width == 1

    def offset(self, index: Index) -> str:
        parts = [str(index.offset)]
        for name, part in zip(("at", "tap"), _split(index, self._tap_axes), strict=True):
            for place, size, stride in part.digits():
                number, count = name, part.size
                if self.channels and self.channels % (place * size) == 0:
                    number, count = "channel", self.channels
                if stride:
                    self.uses_at |= number == "at"
                    wrapped = f" % {size}u" if place * size < count else ""
                    parts.append(f"(int)({number} / {place}u{wrapped}) * {stride}")
        return f"({' + '.join(parts)})"


def _split(index: Index, tap_axes: int) -> tuple[Index, Index]:
    cut = len(index.shape) - tap_axes
    return Index(index.shape[:cut], index.strides[:cut]), Index(index.shape[cut:], index.strides[cut:])


def _first_digit(index: Index, tap_axes: int) -> Digit:
    return next(iter(_split(index, tap_axes)[0].digits()), Digit(1, 1, 0))


def _alignment(index: Index, tap_axes: int) -> int:
    """Returns what divides the offset wherever the first digit starts."""
    positions, taps = _split(index, tap_axes)
    return math.gcd(WIDEST, index.offset, *(digit.stride for digit in positions.digits()[1:] + taps.digits()))


def _literal(value: float) -> str:
    if math.isfinite(value):
        return float_literal(value)
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
