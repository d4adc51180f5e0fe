"""The methods, spaces and plans of any problem. A fused convolution's spaces are within its layer's."""

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tuner.errors import NotApplicable
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.plan import Buffer, Plan
from tuner.kernels.core.problem import Problem, StepProblem, layer_of
from tuner.kernels.core.space import Params, Space
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ELEMENTS
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import default_methods, is_ours, loaded_names
from tuner.kernels.methods.spaces import make_space, search_space
from tuner.kernels.methods.stored_params import params_today
from tuner.kernels.problems.steps import TypedStep, step_of
from tuner.kernels.steps.joining.spaces import joinable
from tuner.kernels.steps.model_plan import FLAGS, OWN_CONSTANTS, OWN_FLAG
from tuner.kernels.steps.positions import WIDEST
from tuner.kernels.steps.step import Lowering


class _Chosen(NamedTuple):
    method: str
    params: Params
    time_us: float | None = None


def methods_of(problem: Problem, target: Target) -> list[str]:
    """Lists the methods that this process has for it, whether they apply or not, the likely fastest first."""
    if isinstance(problem, StepProblem) and not problem.layer:
        return [problem.kind]
    layer = layer_of(problem)
    return [
        *dict.fromkeys([*(default_methods(layer, target) if layer else ()), *loaded_names(target.library)])
    ]


def has_our_method(problem: Problem, method: str, target: Target) -> bool:
    """Says whether the method is part of this package, and neither a user's nor a library's."""
    return not layer_of(problem) or is_ours(method, target)


def space_of(problem: Problem, method: str, target: Target, limits: Limits | None = None) -> Space:
    """With `limits`, it is what a search under those covers. The space always has a default."""
    if isinstance(problem, StepProblem):
        _blank(problem).step.source.require_method(method)
    if layer := layer_of(problem):
        space = search_space(layer, method, target, limits) if limits else make_space(layer, method, target)
        return joinable(space, layer, target) if isinstance(problem, StepProblem) else space
    assert isinstance(problem, StepProblem)
    if method != problem.kind or (space := _own_space(problem, target)).default is None:
        raise NotApplicable(method, "parameters", "it has no configuration for this step on this device")
    return space


def plan_of(problem: Problem, method: str, params: Params, target: Target) -> Plan:
    """A step's programs are the very ones that its model runs. Raises NotApplicable as `make_plan` does."""
    if isinstance(problem, Layer):
        return make_plan(problem, method, params, target)
    if not problem.layer and (reason := space_of(problem, method, target).violation(params)):
        raise NotApplicable(method, "parameters", reason)
    typed = _blank(problem)
    plan, tensors, values = typed.step.source.launches(
        typed.step, Lowering(target, typed.elements), _Chosen(method, params)
    )
    buffers = {name: typed.output if name == "output" else typed.inputs[one] for name, one in tensors.items()}
    buffers |= {name: Buffer(name, "given", one.shape, one.dtype.name) for name, one in values.items()}
    if any(OWN_FLAG in launch.args for launch in plan.run):
        buffers["epilogue"] = Buffer(FLAGS, "given", (WIDEST + values["epilogue"].size,), "float32")
    return plan.with_buffers(buffers, {OWN_FLAG: 1, OWN_CONSTANTS: WIDEST})


def current_plan(problem: Problem, method: str, params: Params, target: Target) -> Plan | None:
    """Returns None where a stored method or its parameters no longer apply."""
    with suppress(NotApplicable):
        if not layer_of(problem) or method in loaded_names(target.library):
            return plan_of(problem, method, params, target)
    return None


def current_params(problem: Problem, method: str, params: Params, target: Target) -> Params | None:
    """Returns the same parameters or, if today's kernels no longer take them, the nearest that they do."""
    if layer := layer_of(problem):
        return params_today(layer, method, params, target)
    with suppress(NotApplicable):
        space = space_of(problem, method, target)
        return space.nearest(params) if space.violation(params) else params
    return None


@lru_cache(maxsize=2048)
def _own_space(problem: StepProblem, target: Target) -> Space:
    step = _blank(problem).step
    return step.source.space(step, target)


@lru_cache(maxsize=256)
def _blank(problem: StepProblem) -> TypedStep:
    """A plan depends on no constant's value, and zeros that are never touched take no memory."""
    return step_of(
        problem,
        lambda size, element, _: np.zeros(size, element),
        lambda layer, zero: np.zeros(layer.weight_shape, ELEMENTS[layer.dtype] if zero is None else "int8"),
    )
