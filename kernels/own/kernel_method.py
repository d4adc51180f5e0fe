"""`KernelMethod`: a user's OpenCL kernels as a method."""

import itertools
import math
import operator
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from tuner.errors import InputError, NotApplicable
from tuner.kernels.core.layer import FLOAT_DTYPES, SHAPE_COLUMNS, Layer
from tuner.kernels.core.method import Method, Requirement
from tuner.kernels.core.plan import Buffer, Launch, Plan, Program
from tuner.kernels.core.source import C_TYPES, compiled_in, macros
from tuner.kernels.core.space import Bound, Params, Space, format_params, key
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors, ceil_div
from tuner.kernels.methods.registry import register
from tuner.kernels.own import definition, operands
from tuner.kernels.own.reordering import Reordering
from tuner.kernels.text.preprocess import essential_text

_FLOATS = Requirement(
    "type", "a KernelMethod takes floats", ("dtype",), tuple((one,) for one in FLOAT_DTYPES)
)
_ACTIVATIONS = {"relu": "fmax((float)(x), 0.0f)", "relu6": "clamp((float)(x), 0.0f, 6.0f)"}
_LAYER_MACROS = (*SHAPE_COLUMNS, "bias", "out_height", "out_width")
_TAKEN = (*map(str.upper, _LAYER_MACROS), "ELEMENT", "NCHW", "ACTIVATE")
_SEARCHED_FOR_A_DEFAULT = 100_000  # configurations, where the first values are not valid

LaunchAxes = list[tuple[int, int]]  # the global and the local size along each dimension of a launch


class KernelMethod:
    """Kernels that take (output, input, weights, bias), with the `parameters` to tune as macros.

    `source` is OpenCL C, or a `Path` to it. `launch(layer, p)` gives the global and the local size. For
    several launches, `function` is a list of names and `launch` gives a list. docs/your-kernels.md has the
    rest. Once one is made, tables that name it can be run in this process.
    """

    def __init__(
        self,
        name: str,
        source: str | os.PathLike[str],
        function: str | Sequence[str],
        *,
        launch: Callable[[Layer, Params], Any],
        parameters: Mapping[str, Sequence[int | str]] | None = None,
        applies: Callable[[Layer], bool] | None = None,
        valid: Callable[[Layer, Params], bool] | None = None,
        weights: Callable[[Layer, Params, Any], Any] | None = None,
        workspace: Callable[[Layer, Params], int] | None = None,
    ) -> None:
        caller = sys._getframe(1).f_globals
        self.name, self._module = definition.checked_name(name), caller.get("__name__", "")
        self._file = Path(caller["__file__"]) if "__file__" in caller else None
        self._source = definition.located_source(source, self._file, name)
        self._several = not isinstance(function, str)
        self._functions = definition.checked_functions(function, self._source)
        self._parameters, self._first = definition.checked_parameters(parameters or {}, _TAKEN)
        self._callbacks: dict[str, Any] = {
            "launch": launch,
            "applies": applies,
            "valid": valid,
            "weights": weights,
            "workspace": workspace,
        }
        for what, callback in self._callbacks.items():
            if not callable(callback) and (callback is not None or what == "launch"):
                raise InputError(f"`{what}` must be a function, not {callback!r}")
        self.register()

    def register(self, file: Path | None = None) -> str:
        """Makes the name stand for this method, which is not public. `file` is the one that lists it."""
        self._file = file or self._file
        shown = definition.shown_path(self._file)
        register(Method(self.name, self._space, self._plan, (_FLOATS,), self._accepts, shown))
        return self.name

    def __repr__(self) -> str:
        return f"<KernelMethod {self.name!r}>"

    def __reduce__(self) -> tuple[Callable[[bytes], "KernelMethod"], tuple[bytes]]:
        """The processes of a farm have neither the file nor its lambdas."""
        import cloudpickle  # type: ignore[import-untyped]

        if module := sys.modules.get(self._module):
            cloudpickle.register_pickle_by_value(module)
        others = {name: value for name, value in vars(self).items() if name != "_module"}
        try:
            return _received, (cloudpickle.dumps(others | {"_module": ""}),)
        finally:
            if module:
                cloudpickle.unregister_pickle_by_value(module)

    def _accepts(self, layer: Layer) -> bool:
        return not self._callbacks["applies"] or bool(self._call("applies", layer))

    def _space(self, task: LayerTensors, target: Target) -> Space:
        def bounds(params: Params) -> Iterator[Bound]:
            if self._callbacks["valid"] and not self._call("valid", task.layer, params):
                yield Bound("refusals by `valid`", 1, 0)
                return
            for sizes in self._sizes(task.layer, params):
                yield Bound(
                    "work-group size", math.prod(local for _, local in sizes), target.max_work_group_size
                )
                for (_, local), most in zip(sizes, target.max_work_item_sizes, strict=False):
                    yield Bound("work-items along one dimension", local, most)

        def first_valid() -> list[Params]:
            """Tries the first values as they were given, and then the later ones."""
            choices = ([self._first[one.name], *one.values] for one in self._parameters)
            every = itertools.product(*map(dict.fromkeys, choices))
            points = (dict(zip(self._first, values, strict=True)) for values in every)
            return list(
                itertools.islice(filter(space.fits, itertools.islice(points, _SEARCHED_FOR_A_DEFAULT)), 1)
            )

        space = Space(self._parameters, bounds, first_valid)
        return space

    def _plan(self, task: LayerTensors, params: Params, target: Target) -> Plan:
        layer = task.layer
        if task != LayerTensors.of(layer):
            raise NotApplicable(self.name, "pitch", "a KernelMethod takes tensors with no gaps between rows")
        plan, args = Plan(), ["output", "input", "weights", "epilogue"]
        if self._callbacks["weights"]:
            plan += operands.reordered_weights(task, _reordering(self, layer, key(params)), target)
            args[2] = "reordered"
        if layer.dtype != "f32":
            plan += operands.half_bias(task, target)
            args[3] = "bias"
        if self._callbacks["workspace"]:
            (size_bytes,) = self._whole_numbers(
                "workspace", self._call("workspace", layer, params), 1, least=0
            )
            plan += Plan((Buffer("workspace", "workspace", (ceil_div(size_bytes or 1, 4),), "float32"),))
            args.append("workspace")
        activates = layer.activation in _ACTIVATIONS and re.search(
            r"\bACTIVATE\s*\(", essential_text(self._source)
        )
        output = {"out_height": layer.out_height, "out_width": layer.out_width}
        defines = compiled_in(layer.to_columns() | output, *_LAYER_MACROS)
        defines |= {"ELEMENT": C_TYPES[task.element], "NCHW": layer.layout == "nchw"}
        defines["ACTIVATE(x)"] = _ACTIVATIONS.get(layer.activation or "", "(x)")
        program = Program(macros(defines | dict(params)) + self._source)
        for function, sizes in zip(self._functions, self._sizes(layer, params), strict=True):
            first, *more = ((ceil_div(size, local), local) for size, local in sizes)
            plan += Plan(
                run=(Launch(function, program, function, tuple(args), *first, more_axes=tuple(more)),)
            )
        return plan + operands.activation(task, target) if layer.activation and not activates else plan

    def _sizes(self, layer: Layer, params: Params) -> list[LaunchAxes]:
        given = self._call("launch", layer, params)
        try:
            pairs = [(whole, local) for whole, local in (given if self._several else [given])]
        except (TypeError, ValueError):
            pairs = []
        if len(pairs) != len(self._functions):
            each = f" for each of the {len(self._functions)} functions, in a list" * self._several
            raise InputError(
                f"{self._place('launch')} must give (global size, local size){each}, not {given!r}"
            )
        sizes = [[self._whole_numbers("launch", one, 3) for one in pair] for pair in pairs]
        if any(len(whole) != len(local) for whole, local in sizes):
            raise InputError(
                f"{self._place('launch')} must give as many local sizes as global ones: {given!r}"
            )
        return [list(zip(whole, local, strict=True)) for whole, local in sizes]

    def _whole_numbers(self, what: str, given: Any, most: int, least: int = 1) -> list[int]:
        try:
            numbers = list(map(operator.index, given if isinstance(given, tuple | list) else [given]))
        except TypeError:
            numbers = []
        if not 0 < len(numbers) <= most or min(numbers) < least or (most > 1 and max(numbers) >= 2**32):
            wanted = f"sizes of 1 to {most} whole numbers" if most > 1 else "a whole number of bytes"
            raise InputError(f"{self._place(what)} must give {wanted}, from {least} up, not {given!r}")
        return numbers

    def _call(self, what: str, layer: Layer, *more: Any) -> Any:
        try:
            return self._callbacks[what](
                layer, *(dict(one) if isinstance(one, Mapping) else one for one in more)
            )
        except Exception as error:
            case = " with ".join([layer.describe(), *map(format_params, more[:1])])
            raise InputError(
                f"{self._place(what)} fails on {case}: {type(error).__name__}: {error}"
            ) from error

    def _place(self, what: str) -> str:
        code = getattr(self._callbacks[what], "__code__", None)
        line = f"{Path(code.co_filename).name}:{code.co_firstlineno}: " if code else ""
        return f"{line}`{what}` of the method {self.name}"


@lru_cache(maxsize=256)  # it takes a tenth of a second for a large layer
def _reordering(method: KernelMethod, layer: Layer, params: tuple[tuple[str, Any], ...]) -> Reordering:
    try:
        return Reordering.of(
            layer.weight_shape, lambda given: method._call("weights", layer, dict(params), given)
        )
    except Reordering.Impossible as cause:
        raise InputError(f"{method._place('weights')} {cause}") from None


def _received(pickled: bytes) -> KernelMethod:
    import cloudpickle

    method = KernelMethod.__new__(KernelMethod)
    vars(method).update(cloudpickle.loads(pickled))
    method.register()
    return method
