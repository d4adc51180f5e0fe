"""Whether a stored result still describes what today's kernel code would run."""

from tuner.db.records import Trial
from tuner.kernels import methods
from tuner.kernels.core.target import Target
from tuner.kernels.methods.stored_params import plan_today


def is_current(trial: Trial, target: Target) -> bool:
    if trial.code_hash == methods.code_hash():
        return True
    plan = plan_today(trial.layer, trial.method, trial.params, target) if trial.plan_hash else None
    return plan is not None and plan.has_digest(trial.plan_hash)
