"""The registered methods, and the way from a layer to a plan."""

import hashlib
import math
from functools import cache, lru_cache
from pathlib import Path

from tuner.errors import NotApplicable, Status
from tuner.kernels.core.conditions import OwnMethods
from tuner.kernels.core.decision import features, leaf_at
from tuner.kernels.core.layer import Layer, one_of
from tuner.kernels.core.libraries import library_module
from tuner.kernels.core.limits import Limits, format_size
from tuner.kernels.core.method import Method
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Params, Space
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import Task
from tuner.kernels.core.watchdog import in_short_launches
from tuner.kernels.methods import direct, fft, gemm, implicit_gemm, winograd
from tuner.kernels.methods.defaults import default_tree

METHODS = {module.METHOD.name: module.METHOD for module in (direct, gemm, implicit_gemm, winograd, fft)}
METHOD_NAMES = tuple(METHODS)
_OWN: dict[str, Method] = {}  # the user's, which this process has loaded

_TF32_ERROR = 6e-4
_MAX_ELEMENTS = 2**31 - 1  # kernels index with 32 bits


def register(method: Method) -> None:
    """A user's method takes the place of an earlier one of its name."""
    _OWN[method.name] = method
    bare_space.cache_clear()
    search_space.cache_clear()


def loaded_methods(library: str = "") -> dict[str, Method]:
    """Those that plans can be made for: ours and then the user's, or else a library's."""
    return library_module(library, "methods").METHODS if library else METHODS | _OWN


def loaded_names(library: str = "") -> tuple[str, ...]:
    return tuple(loaded_methods(library))


def is_ours(method: str, target: Target) -> bool:
    return method in METHODS and target.runs_ours


def find_method(name: str, library: str = "") -> Method:
    known = loaded_methods(library)
    return known[one_of("method", name, tuple(known))]


def not_loaded(name: str, file: str) -> str:
    """What to tell a user who asks to run a stored result of their own method, without naming its file."""
    if not file:
        return f"the method {name} is yours, and is not loaded: make its KernelMethod first"
    return (
        f"the method {name} is defined in {file}, which is run only when you name it: add "
        f"`--method {file}` to the command, or in Python import that file first"
    )


def validate(layer: Layer, method: str) -> None:
    """Raises NotApplicable, with the stage and the reason, unless `method` can compute `layer`."""
    _validate(layer, find_method(method))


def _validate(layer: Layer, found: Method) -> None:
    for need in found.requirements:
        if not need.holds(layer):
            given = ", ".join(
                f"{name} {value}" for name, value in zip(need.columns, need.values(layer), strict=True)
            )
            raise NotApplicable(found.name, need.stage, f"{need.reason}; the layer has {given}")
    if not found.accepts(layer):
        raise NotApplicable(found.name, "applies", "the method does not take this layer")


def applies(layer: Layer, method: str, library: str = "") -> bool:
    found = find_method(method, library)
    return all(need.holds(layer) for need in found.requirements) and found.accepts(layer)


def may_choose(layer: Layer, method: str, own: OwnMethods) -> bool:
    """For a layer that was not measured. A method that is not ours needs evidence that it takes it."""
    return own[method].takes(layer) if method in own else method in METHODS and applies(layer, method)


@lru_cache(maxsize=2048)
def bare_space(layer: Layer, method: str, target: Target) -> Space:
    """Quicker than `make_space`, but it may be empty."""
    found = find_method(method, target.library)
    _validate(layer, found)
    space = found.space(Task.of(layer), target)
    if not target.set_aside or method not in METHODS:
        return space
    space = space.without("form", target.set_aside)
    if method in target.set_aside or not all(parameter.values for parameter in space.parameters):
        raise NotApplicable(method, "self-test", "its kernels fail the self-test with this driver")
    return space


def make_space(layer: Layer, method: str, target: Target) -> Space:
    """The space always has a default."""
    space = bare_space(layer, method, target)
    if space.default is None:
        raise NotApplicable(
            method, "parameters", "no configuration is within the device's limits", Status.TOO_LARGE
        )
    return space


def admitted(space: Space, limits: Limits) -> Space:
    """The configurations of `space` that `limits.admits`."""
    for parameter in space.parameters:
        if parameter.name in limits.forbidden:
            space = space.with_value(parameter.name, 0)
    return space


@lru_cache(maxsize=2048)
def search_space(layer: Layer, method: str, target: Target, limits: Limits) -> Space:
    """What is worth searching under `limits`: what they admit, with tf32 wherever its error is in them."""
    space = admitted(make_space(layer, method, target), limits)
    if all(parameter.name != "tf32" for parameter in space.parameters):
        return space
    return space.with_value("tf32", int(limits.error_limit(layer.dtype) >= _TF32_ERROR))


def make_plan(
    layer: Layer,
    method: str,
    params: Params,
    target: Target,
    *,
    input_pitch: int | None = None,
    output_pitch: int | None = None,
) -> Plan:
    """Pitches are in elements. Raises NotApplicable if the layer, the parameters or the sizes rule it out."""
    if reason := bare_space(layer, method, target).violation(params):
        raise NotApplicable(method, "parameters", reason)
    task = Task.of(layer, input_pitch, output_pitch)
    plan = Plan(task.buffers) + find_method(method, target.library).plan(task, params, target)
    _check_sizes(layer, plan, method, target)
    return in_short_launches(plan, target)


def default_methods(layer: Layer, target: Target) -> list[str]:
    """The methods that apply, by a guess of which is fastest untuned. A library's own choice leads."""
    if library := target.library:
        return [name for name in loaded_names(library) if applies(layer, name, library)]
    order = leaf_at(default_tree(target, layer.dtype), features(layer)).methods
    working = (name for name in dict.fromkeys([*order, *METHODS]) if name not in target.set_aside)
    return [name for name in working if applies(layer, name)]


@cache
def code_hash() -> str:
    """Of all the code that the plans of layers are made from."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*")):
        if path.suffix in (".py", ".cl") and path.parent.name not in ("operators", "own"):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:32]


def _check_sizes(layer: Layer, plan: Plan, method: str, target: Target) -> None:
    def refuse(buffer: str, reason: str) -> NotApplicable:
        stage = next(
            (launch.stage for launch in plan.prepare + plan.run if launch.args[0] == buffer), "memory"
        )
        return NotApplicable(method, stage, reason, Status.TOO_LARGE)

    for buffer in plan.buffers:
        needs = f"the buffer '{buffer.name}' needs {format_size(buffer.size_bytes)}"
        if buffer.size_bytes > target.max_buffer_bytes:
            raise refuse(buffer.name, f"{needs}; the device allows {format_size(target.max_buffer_bytes)}")
        if math.prod(buffer.shape) > _MAX_ELEMENTS:
            raise refuse(buffer.name, f"{needs}, more elements than 32-bit indices reach")
    top, bottom, left, right = layer.padding
    if (
        layer.batch * (layer.height + top + bottom) * (layer.width + left + right) * layer.in_channels
        > _MAX_ELEMENTS
    ):
        raise refuse("input", "the padded input has more elements than 32-bit indices reach")
    total = sum(buffer.size_bytes for buffer in plan.buffers)
    if total > target.global_memory_bytes:
        needed, present = format_size(total), format_size(target.global_memory_bytes)
        raise refuse("", f"the buffers need {needed}; the device has {present}")
