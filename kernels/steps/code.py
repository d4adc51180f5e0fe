"""Formulas as OpenCL C functions, for the kernels that call them.

A function computes a vector of neighbouring positions, as positions.py numbers them. The macro TENSORS
declares the buffers that the functions of one kernel read, and `tensors` passes them on.

Beside `finish` goes `read_ahead`, for NVIDIA's GPUs. A kernel that calls it early, with the same positions,
need not wait for memory again once it has its sums.

A guarded store looks at what it stores. It raises flags for a value that is unfit, and stores NaN instead, so
that no later clip can turn that value into a plausible one. model_plan.py says where the flags are.
"""

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum

from tuner.kernels.core.plan import ITEM_BYTES, Program
from tuner.kernels.core.source import (
    C_TYPES,
    Defines,
    arithmetic,
    extended,
    file_code,
    float_literal,
    program,
)
from tuner.kernels.core.target import Target
from tuner.kernels.steps.constants import constant_starts, separate_constants
from tuner.kernels.steps.formula import Apply, Formula, Whole
from tuner.kernels.steps.model_plan import OWN_CONSTANTS, OWN_FLAG
from tuner.kernels.steps.operations import BYTE_TYPES, WHOLE_TYPES, as_value
from tuner.kernels.steps.positions import Positions
from tuner.kernels.steps.shortcuts import applied
from tuner.kernels.steps.view import Lookup, Storage, View

LARGEST_HALF = 65504.0
_READS = {"float": "GLOBAL_VEC(float, {0}, {1})", "half": "WIDEN({0}, READ(half, {0}, {1}))"}


class Unfit(IntEnum):
    """A guard writes one of these into its step's flag."""

    TOO_LARGE = 1  # for a half
    NOT_A_NUMBER = 2  # in a step that can make one out of good values
    BAD_INDEX = 3  # which is a fault of the model's input


class Code:
    """Collects the generated part of a step's kernel.

    `elements` has the type of each tensor that is in memory, and `formulas` are all of the step's.
    """

    def __init__(self, elements: Mapping[Storage, str], formulas: Sequence[Formula]) -> None:
        self._elements, self._starts = elements, constant_starts(formulas)
        self._separate = separate_constants(formulas)
        self._names: dict[Storage, str] = {}  # of the other buffers, in the order of their arguments
        self.guarded = False  # the kernel's constants then follow the flags
        self.text = ""

    @property
    def tensors(self) -> dict[str, Storage]:
        return {name: storage for storage, name in self._names.items() if storage.values is None}

    @property
    def arguments(self) -> tuple[str, ...]:
        """Returns what a launch passes for TENSORS. The buffer of constants is called `epilogue` there."""
        return "epilogue", *self._names.values(), *[OWN_FLAG, OWN_CONSTANTS] * self.guarded

    def program(self, target: Target, defines: Defines, *files: str) -> Program:
        """Returns the functions, followed by the kernel in those files."""
        shared = program(target, {**arithmetic("float32"), **defines})
        return extended(shared, self.defines(), self.text + "".join(map(file_code, files)))

    def function(self, name: str, formula: Formula, positions: Positions, *results: Storage | None) -> None:
        """Adds `name(results..., at, tap, tensors)`. Each result stands for the views of its storage.

        It takes one at least, which may be unused.
        """
        names = {storage: f"result{number or ''}" for number, storage in enumerate(results or [None])}
        self._function(name, formula, positions, names, names)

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
        positions, value = (
            Positions(width, channels=channels),
            "result + 0.0f * result" if half_sums else "result",
        )
        self._function(name, formula, positions, {result: "result"}, {result: value})
        return positions.uses_at

    def adapt(self, sums: str, values: str, width: int) -> None:
        """Adds `finish` and `store`, which call `typed_finish` and `typed_store`. See epilogue.cl."""
        piece, own = c_type(sums, width), c_type(values, width)
        wide = _vector("int" if values in WHOLE_TYPES else "float", width)
        finished, stored = f"convert_{wide}(own)", f"convert_{own}(as_{wide}(values))"
        # On NVIDIA's GPUs, bytes stay packed, as a word in every fourth lane.
        if values in BYTE_TYPES and width in (4, 8):
            words, lanes = _vector("int", width // 4), "s04"[: 1 + width // 4]
            spread = f"({wide})(as_int(own))" if width == 4 else "as_int2(own).s00001111"
            finished = f"NVIDIA ? {spread} : {finished}"
            stored = f"NVIDIA ? as_{own}(as_{words}(values.{lanes})) : {stored}"
        self.text += (
            f"INLINE {piece} finish({piece} result, uint at, uint channel, TENSORS)\n"
            f"{{\nconst {own} own = typed_finish(result, at, channel, tensors);\n"
            f"return PASTE(as_, {piece})({finished});\n}}\n"
            f"INLINE void store(__global OUT_TYPE *out, {piece} values, uint at, TENSORS)\n"
            f"{{\ntyped_store(out, {stored}, at, tensors);\n}}\n"
        )

    def store(self, name: str, out: View, positions: Positions, *, guard_nan: bool = False) -> None:
        """Adds `name(out, values, at, tensors)`, with `tap` after `at` if the positions have taps.

        Halves are guarded, except in an output that is float16.
        """
        kind, width = self.stored_type(out.storage), positions.width
        offset, stride = positions.offset(out.index), positions.lane_stride(out.index)

        def written(count: int, to: str, value: str) -> str:
            if out.type == "float":
                return f"WRITE({kind}, {count}, {to}, {value});"
            if out.type in BYTE_TYPES:
                plain = f"WRITE({kind}, {count}, {to}, convert_{_vector('int', count)}({value}));"
                if count < 4:
                    return plain
                words = _vector("uint", count // 4)
                return f"if (NVIDIA) *(__global {words} *)({to}) = as_{words}({value}); else {plain}"
            return f"*(__global {_vector(kind, count)} *)({to}) = convert_{_vector(kind, count)}({value});"

        if positions.is_vector(out.index):
            write = written(width, "to", "values")
        else:
            write = " ".join(written(1, f"to + {i * stride}", f"values.s{i:x}") for i in range(width))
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
        self.guarded, body = self.guarded or bool(tests), f"{write}\n{guards}"
        if tests.keys() == {Unfit.TOO_LARGE} and width in (4, 8) and positions.is_vector(out.index):
            quicker = (
                f"if (store_guarded{width}(to, values)) FLAGS[0] = FLAGS[own_flag] = {Unfit.TOO_LARGE:d};"
            )
            body = f"#if NVIDIA && ACQUIRING && !HALF_MATH\n{quicker}\n#else\n{body}#endif\n"
        self.text += (
            f"INLINE void {name}(__global OUT_TYPE *out, {c_type(out.type, width)} values, uint at, "
            f"{'uint tap, ' * bool(positions.tap_axes)}TENSORS)\n"
            f"{{\n__global {kind} *to = (__global {kind} *)out + {offset};\n{body}}}\n"
        )

    def defines(self, *more: tuple[str, str]) -> dict[str, str]:
        """`more` are further arguments, each as its type and its name."""
        own = [(f"__global const {self.stored_type(of)} *restrict", name) for of, name in self._names.items()]
        arguments = [(f"__global {'' if self.guarded else 'const '}float *restrict", "constants"), *own]
        arguments += [("int", "own_flag"), ("int", "own_constants")] * self.guarded + list(more)
        return {
            "FLAGS": "((__global int *)constants)",
            "CONSTANTS": "(constants + own_constants)" if self.guarded else "constants",
            # NVIDIA's quick division is as exact as its usual one, unless the divisor is extreme.
            "MODEST_QUOTIENT(a, b)": "(NVIDIA ? native_divide(a, b) : (a) / (b))",
            "TENSORS": ", ".join(map(" ".join, arguments)),
            "tensors": ", ".join(name for _, name in arguments),
        }

    def pointer(self, storage: Storage) -> str:
        if storage in self._starts:
            return (
                "(__global const int *)" * (storage.type == "int32") + f"CONSTANTS + {self._starts[storage]}"
            )
        return self._names.setdefault(storage, self._separate.get(storage, f"tensor{len(self._names)}"))

    def stored_type(self, storage: Storage) -> str:
        return C_TYPES[self._stored_element(storage)]

    def _stored_element(self, storage: Storage) -> str:
        return self._elements[storage] if storage.values is None else storage.values.dtype.name

    def _function(
        self,
        name: str,
        formula: Formula,
        positions: Positions,
        parameters: Mapping[Storage | None, str],
        given: Mapping[Storage | None, str],
    ) -> None:
        width, lines, reads = positions.width, [], []
        for number, term in enumerate(formula.terms):
            kind = c_type(formula.types[number], width)
            if isinstance(term, Apply):
                value = applied(formula, term, width, T=kind, I=c_type("int32", width))
            elif isinstance(term, View):
                value = given.get(term.storage) or self._read(term, positions)
                reads += [term] * (term.plain and term.storage not in given)
            else:
                value = literal(term.value if isinstance(term, Whole) else term, formula.types[number], width)
            lines.append(f"const {kind} term{number} = {value};\n")
        results = (f"{c_type(of.type if of else 'float', width)} {own}" for of, own in parameters.items())
        second = "channel" if positions.channels else "tap"
        self.text += (
            f"INLINE {kind} {name}({', '.join(results)}, uint at, uint {second}, TENSORS)\n"
            f"{{\n{''.join(lines)}return term{len(lines) - 1};\n}}\n"
        )
        if name.endswith("finish"):
            reads.sort(key=lambda view: view.storage.values is None)
            self.text += (
                f"#if NVIDIA\nINLINE void read_ahead(uint at, uint {second}, TENSORS)\n"
                f"{{\n{''.join(self._read_ahead(view, positions) for view in reads)}}}\n#endif\n"
            )

    def _read_ahead(self, view: View, positions: Positions) -> str:
        """Makes the compiler start a read here. It then keeps the values, instead of reading them again."""
        size = ITEM_BYTES[self._stored_element(view.storage)] * positions.width
        if not positions.is_vector(view.index) or size not in (4, 8, 16, 32):
            return ""
        kind = "float" if self.stored_type(view.storage) == "float" else "uint"
        vector = _vector(kind, size // 4)
        words = f"*(__global const {vector} *)({self.pointer(view.storage)} + {positions.offset(view.index)})"
        pins = (f'"r"(as_uint(words{f".s{lane}" * (size > 4)}))' for lane in range(size // 4))
        return f'{{ const {vector} words = {words}; asm volatile("" :: {", ".join(pins)}); }}\n'

    def _read(self, view: View, positions: Positions) -> str:
        width, kind, stride = (
            positions.width,
            self.stored_type(view.storage),
            positions.lane_stride(view.index),
        )
        gathers = any(positions.lane_stride(lookup.entry) for lookup in view.lookups)

        def pointer(lane: int) -> str:
            offset = positions.offset(view.index)
            for lookup in view.lookups:
                offset = f"({offset} + {self._entry(lookup, positions, lane)} * {lookup.stride})"
            return f"{self.pointer(view.storage)} + {offset}"

        def read(count: int, at: str) -> str:
            if kind in _READS:
                return _READS[kind].format(count, at)
            vector = f"*(__global const {_vector(kind, count)} *)({at})"
            if kind.endswith("char") and count >= 4:  # some compilers would move the bytes one at a time
                vector = f"as_{kind}{count}(*(__global const {_vector('uint', count // 4)} *)({at}))"
            return f"convert_{c_type(view.type, count)}({vector})"

        aligned = all(lookup.stride % width == 0 for lookup in view.lookups)
        if positions.is_vector(view.index) and aligned and not gathers:
            value = read(width, pointer(0))
        else:
            lanes = (
                read(1, f"{pointer(i)} + {i * stride}") for i in range(width if stride or gathers else 1)
            )
            value = f"({c_type(view.type, width)})({', '.join(lanes)})"
        if not view.bounds:
            return value
        inside = " & ".join(f"((uint){positions.offset(at)} < {size}u)" for at, size in view.bounds)
        return f"({inside}) ? {value} : {literal(as_value(view.fill, view.type), view.type, width)}"

    def _entry(self, lookup: Lookup, positions: Positions, lane: int) -> str:
        place = f"{positions.offset(lookup.entry)} + {lane * positions.lane_stride(lookup.entry)}"
        entry = f"({self.pointer(lookup.table)})[{place}]"
        if not lookup.size:
            return f"(int){entry}"
        kind, self.guarded = self.stored_type(lookup.table), True
        if f" checked_{kind}({kind} index" not in self.text:
            self.text += (
                f"INLINE int checked_{kind}({kind} index, int size, TENSORS)\n{{\n"
                "if (index < 0 ? index >= -size : index < size) return index < 0 ? index + size : index;\n"
                f"atomic_xchg(FLAGS, {Unfit.BAD_INDEX:d});\n"
                f"atomic_xchg(FLAGS + own_flag, {Unfit.BAD_INDEX:d});\nreturn 0;\n}}\n"
            )
        return f"checked_{kind}({entry}, {lookup.size}, tensors)"


def c_type(kind: str, width: int) -> str:
    """Names the vector that holds values of a formula's type."""
    return _vector(C_TYPES[kind], width) if kind in WHOLE_TYPES else f"float{width}"


def literal(value: float, kind: str, width: int) -> str:
    if kind in WHOLE_TYPES:  # written as its bits, since C has no literal for the lowest value of a type
        bits = f"{int(value) % 2**64:#x}UL" if "64" in kind else f"{int(value) % 2**32:#x}U"
        return f"({c_type(kind, width)})(({C_TYPES[kind]}){bits})"
    return f"(float{width})({_literal(value)})"


def _vector(scalar: str, width: int) -> str:
    return f"{scalar}{width}" if width > 1 else scalar


def _literal(value: float) -> str:
    if math.isfinite(value):
        return float_literal(value)
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
