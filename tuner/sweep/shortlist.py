"""Which of a layer's trials are checked in full and timed against each other."""

from collections.abc import Iterable, Sequence

from tuner.db.records import Trial
from tuner.kernels.layer import Layer
from tuner.kernels.limits import Limits
from tuner.kernels.outcome import Status

_CLOSE = 1.1  # screening's noise can hide a lead this small
_RUNNERS_UP = 3
_QUICK_US = 20_000  # a default this quick is timed again however far behind, since gains are quoted from it


def shortlist(
    layer: Layer, by_method: Iterable[Sequence[Trial]], limits: Limits, layer_us: float
) -> list[Trial]:
    """Of each method's timed trials: the best, its close runners-up and each tile's best.

    Also the default, as the baseline, and what would win under other limits on error or workspace.
    """
    chosen: dict[str, Trial] = {}
    for trials in by_method:
        ranked = sorted(trials, key=_time_us)
        passing = [t for t in ranked if limits.judge(layer.dtype, t.outcome, t.workspace_bytes) is Status.OK]
        own = passing[:1] + [t for t in passing[1 : _RUNNERS_UP + 1] if _time_us(t) <= _CLOSE * layer_us]
        own += {trial.params.get("tile"): trial for trial in reversed(passing)}.values()
        own += [t for t in passing if t.is_default and _time_us(t) <= max(4 * layer_us, _QUICK_US)]
        for other in (Limits(), Limits(fast_math=True)):
            own += [t for t in ranked if other.accurate(layer.dtype, t.outcome.error, t.outcome.peak_error)][
                :1
            ]
        own += _trade_offs(passing)
        chosen |= {trial.uuid: trial for trial in own}
    return list(chosen.values())


def _trade_offs(ranked: Sequence[Trial]) -> list[Trial]:
    """Those with clearly less error or workspace than every faster one that is kept."""
    kept = list(ranked[:1])
    for trial in ranked[1:]:
        error, workspace = trial.outcome.error or 0.0, trial.workspace_bytes
        if all(3 * error < (k.outcome.error or 0.0) or 2 * workspace < k.workspace_bytes for k in kept):
            kept.append(trial)
    return kept


def _time_us(trial: Trial) -> float:
    return trial.outcome.time_us or 0.0
