"""Whether a stored result still describes what today's kernel code would run."""

from tuner.db.records import Trial
from tuner.kernels import methods
from tuner.kernels.core.target import Target
from tuner.kernels.methods.today import plan_today


def hash_today(trial: Trial, target: Target) -> str | None:
    """The hash of the trial's plan as this release makes it. None if today's plan is another."""
    if trial.code_hash == methods.code_hash():
        return trial.plan_hash
    plan = plan_today(trial.layer, trial.method, trial.params, target) if trial.plan_hash else None
    return plan.digest if plan and plan.has_digest(trial.plan_hash) else None


def is_current(trial: Trial, target: Target) -> bool:
    return hash_today(trial, target) is not None
