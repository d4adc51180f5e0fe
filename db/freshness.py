"""Whether a stored result still describes what today's kernel code would run."""

from tuner.db.records import Trial
from tuner.errors import Status
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import code_hash
from tuner.kernels.methods.registry import applies, is_ours, loaded_names
from tuner.kernels.methods.stored_params import plan_today

OUTDATED = ""  # the `code_hash` of a trial of a user's method, once a sweep has found that method changed


def is_current(trial: Trial, target: Target) -> bool:
    """Another's method is no part of our code's hash. Unless it is loaded, the last sweep's word stands."""
    if trial.method not in loaded_names(target.library):
        return trial.code_hash != OUTDATED
    ours = is_ours(trial.method, target)
    if ours and trial.code_hash == code_hash():
        return True
    if not trial.plan_hash:
        refusal = trial.outcome.status is Status.NOT_APPLICABLE and not ours
        return refusal and not applies(trial.layer, trial.method, target.library)
    plan = plan_today(trial.layer, trial.method, trial.params, target)
    return plan is not None and plan.has_digest(trial.plan_hash)
