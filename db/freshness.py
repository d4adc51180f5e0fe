"""Whether a stored result still describes what today's kernel code would run."""

from tuner.db.records import Trial
from tuner.errors import Status
from tuner.kernels.core.problem import layer_of
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import code_hash
from tuner.kernels.methods.registry import applies, loaded_names
from tuner.kernels.problems.plans import current_plan, has_our_method

OUTDATED = ""  # the `code_hash` of a trial of a user's method, once a sweep has found that method changed


def is_current(trial: Trial, target: Target) -> bool:
    """Another's method is no part of our code's hash. Unless it is loaded, the last sweep's word stands."""
    ours, layer = has_our_method(trial.problem, trial.method, target), layer_of(trial.problem)
    if not ours and trial.method not in loaded_names(target.library):
        return trial.code_hash != OUTDATED
    if ours and trial.code_hash == code_hash():
        return True
    if not trial.plan_hash:
        refusal = trial.outcome.status is Status.NOT_APPLICABLE and not ours
        return refusal and layer is not None and not applies(layer, trial.method, target.library)
    plan = current_plan(trial.problem, trial.method, trial.params, target)
    return plan is not None and plan.has_digest(trial.plan_hash)
