"""Sums up each model that was tuned as it will run: its time as a whole, and its steps."""

from collections.abc import Sequence
from typing import NamedTuple

from tuner.kernels.core.network import Network
from tuner.kernels.core.problem import StepProblem
from tuner.reports.analysis.frames import network_results, network_total, time_shares
from tuner.results.devices import DeviceResults
from tuner.results.layers import Result


class StepFigures(NamedTuple):
    """The times are of one use. A step with no winner has no figures."""

    step: str  # its key
    name: str
    description: str
    dtype: str
    uses: int
    method: str | None
    time_us: float | None
    default_us: float | None
    gain: float | None
    share: float | None  # of the sum over the model's steps; a pair has none
    runner_up: str | None
    margin: float | None  # the runner-up's time over the winner's
    runner_up_screened: bool  # so it was never timed beside the winner


class ModelFigures(NamedTuple):
    name: str
    before_us: float | None  # of the whole model, on either side of its last sweep under these limits
    after_us: float | None
    peak_bytes: int | None  # of device memory, after that sweep
    kept: int  # steps for which that timing kept another choice than the winner
    uses: int  # of all its steps but the pairs
    time_us: float | None  # the sum over those that have a winner, each timed alone
    default_us: float | None
    steps: Sequence[tuple[Result, StepFigures]]  # the costliest first


def model_figures(results: DeviceResults) -> list[ModelFigures]:
    return [_model(results, network) for network in results.networks if network.steps]


def step_figures(found: Sequence[Result]) -> list[tuple[Result, StepFigures]]:
    """The shares are of the time of these steps."""
    shares = time_shares(found)
    return [(result, _step(result, shares.get(result.problem))) for result in found]


def _model(results: DeviceResults, network: Network) -> ModelFigures:
    timing, total = results.timings.get(network.name), network_total(results, network)
    return ModelFigures(
        name=network.name,
        before_us=timing.before_us if timing else None,
        after_us=timing.after_us if timing else None,
        peak_bytes=timing.peak_bytes if timing else None,
        kept=len(timing.kept) if timing else 0,
        uses=total.layers,
        time_us=total.time_us,
        default_us=total.default_us,
        steps=step_figures(network_results(results, network)),
    )


def _step(result: Result, share: float | None) -> StepFigures:
    step, second = result.problem, result.runner_up
    assert isinstance(step, StepProblem)
    return StepFigures(
        step=step.key,
        name=step.name,
        description=step.description,
        dtype=step.dtype,
        uses=step.count,
        method=result.winner.trial.method if result.winner else None,
        time_us=result.best_us,
        default_us=result.default_us,
        gain=result.gain,
        share=share,
        runner_up=second.method if second else None,
        margin=result.slowdown(second.outcome) if second and second.outcome else None,
        runner_up_screened=second is not None and not second.ok,
    )
