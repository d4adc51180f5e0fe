"""What today's kernels make of a method and parameters that may be another release's."""

from tuner.errors import NotApplicable
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import loaded_names
from tuner.kernels.methods.spaces import bare_space


def plan_today(layer: Layer, method: str, params: Params, target: Target) -> Plan | None:
    """Returns None where the method or its parameters no longer apply."""
    if method not in loaded_names(target.library):
        return None
    try:
        return make_plan(layer, method, params, target)
    except NotApplicable:
        return None


def params_today(layer: Layer, method: str, params: Params, target: Target) -> Params | None:
    """Returns the same parameters or, if today's kernels no longer take them, the nearest that they do."""
    if method not in loaded_names(target.library):
        return None
    try:
        space = bare_space(layer, method, target)
    except NotApplicable:
        return None
    return space.nearest(params) if space.violation(params) else params
