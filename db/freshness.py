"""Whether a stored result still describes what today's kernel code would run."""

from typing import TYPE_CHECKING

from tuner.kernels import methods
from tuner.kernels.errors import NotApplicable
from tuner.kernels.layer import Layer
from tuner.kernels.plan import Plan
from tuner.kernels.space import Params
from tuner.kernels.target import Target

if TYPE_CHECKING:
    from tuner.db.records import Trial


def plan_today(layer: Layer, method: str, params: Params, target: Target) -> Plan | None:
    """None where the method or its parameters, which may be another release's, no longer apply."""
    if method not in methods.METHOD_NAMES:
        return None
    try:
        return methods.make_plan(layer, method, params, target)
    except NotApplicable:
        return None


def params_today(layer: Layer, method: str, params: Params, target: Target) -> Params | None:
    """The same parameters or, if today's kernels no longer take them, the nearest that they do."""
    if method not in methods.METHOD_NAMES:
        return None
    try:
        space = methods.bare_space(layer, method, target)
    except NotApplicable:
        return None
    return space.nearest(params) if space.violation(params) else params


def hash_today(trial: "Trial", target: Target) -> str | None:
    """The hash of the trial's plan as this release makes it. None if today's plan is another."""
    if trial.code_hash == methods.code_hash():
        return trial.plan_hash
    plan = plan_today(trial.layer, trial.method, trial.params, target) if trial.plan_hash else None
    return plan.digest if plan and plan.has_digest(trial.plan_hash) else None


def is_current(trial: "Trial", target: Target) -> bool:
    return hash_today(trial, target) is not None
