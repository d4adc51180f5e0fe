"""Configurations that took a machine down. Each trial is marked in the database before it is launched."""

from tuner.db.records import Finalist, Trial
from tuner.db.store import Store
from tuner.device.measure.measurer import SAME_BOOT_S
from tuner.errors import Status
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.target import Target

MACHINE_DOWN = Outcome(status=Status.MACHINE_DOWN, message="the machine stopped while it was running")


def recover(store: Store, target: Target, host: str, unit: str, booted: float) -> bool:
    """Stores and returns whether a marked trial took the machine down. After a mere kill it is retried."""
    mark = store.take_running(target, host, unit)
    if mark is None or abs(float(mark[1]) - booted) < SAME_BOOT_S:
        return False
    record_crash(store, target, mark[0])
    return True


def record_crash(store: Store, target: Target, trial: Trial) -> None:
    """Stores that the machine stopped under a marked trial, unless another device has run it since."""
    past = store.past(target, trial.problem, [trial.method])
    if trial.outcome.status is not Status.MACHINE_DOWN:  # it had passed screening, and was a finalist
        others = [one for one in past.finalists if one.trial.uuid != trial.uuid]
        store.set_finalists(target, trial.problem, [*others, Finalist(trial, MACHINE_DOWN)])
    elif not any(
        one.plan_hash == trial.plan_hash and (one.outcome.ran or one.outcome.status is Status.MACHINE_DOWN)
        for one in past.trials[trial.method]
    ):
        store.add_trial(target, trial)
