"""Makes a row for each result, and the totals of networks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from tuner.errors import Status
from tuner.kernels.core.layer import COLUMNS
from tuner.kernels.core.network import Network, distinct
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.problem import Problem, StepProblem, layer_of
from tuner.paths import without_folders
from tuner.results.devices import DeviceResults
from tuner.results.layers import MethodResult, Result

STEP_COLUMNS = ("step", "description")
RESULT_COLUMNS = (
    *("device", "name", *COLUMNS, "method", "status", "time_us", "error", "workspace_bytes", "trials"),
    *("params", "best", "spread_us", "error_limit", "gflops", "tied", "stale", "checked", "driver"),
    *("message", "floor_share", "device_us", "noisy", *STEP_COLUMNS),
)
JSON_COLUMNS = (*RESULT_COLUMNS, "floor_us", "bound", "host", "unit", "origin")


class NetworkTotal(NamedTuple):
    """Times are of every use of the layers that have a winner, and None unless they cover all of those."""

    name: str
    layers: int
    time_us: float | None
    default_us: float | None
    device_us: float | None
    default_device_us: float | None
    without_winner: int
    skipped: int


def problem_columns(problem: Problem) -> dict[str, Any]:
    """A fused convolution has the columns of its bare layer. Of those, any other step has only the type."""
    layer, columns = layer_of(problem), dict[str, Any].fromkeys((*COLUMNS, *STEP_COLUMNS))
    columns |= layer.to_columns() if layer else {"dtype": problem.dtype}
    if isinstance(problem, StepProblem):
        columns |= {"step": problem.key, "description": problem.description}
    return columns


def problem_data(problem: Problem, **more: str) -> dict[str, Any]:
    """Returns what a JSON document says of it, under the key `layer` or `step`."""
    if isinstance(problem, StepProblem):
        return {
            "step": more | {"key": problem.key, "description": problem.description, "dtype": problem.dtype}
        }
    return {"layer": {**more, **problem.to_columns()}}


def results_frame(devices: Iterable[DeviceResults], columns: Sequence[str] = RESULT_COLUMNS) -> pd.DataFrame:
    """Makes a row for each device, problem and method. Cells keep their Python types, None included."""
    rows = []
    for results in devices:
        for result in results.by_problem:
            shared = {"device": results.label, "driver": results.target.driver, "name": result.problem.name}
            shared |= problem_columns(result.problem)
            rows += [shared | result_row(results, result, entry) for entry in result.entries.values()]
    return pd.DataFrame(rows, columns=list(columns), dtype=object)


def network_results(results: DeviceResults, network: Network) -> list[Result]:
    """Returns each distinct problem's result, the costliest first, with its name and uses in `network`."""
    found = (replace(results.result_of[one], problem=one) for one in distinct(network.problems))
    return sorted(found, key=lambda one: one.spent_us, reverse=True)


def network_total(results: DeviceResults, network: Network) -> NetworkTotal:
    found = [one for one in network_results(results, network) if adds_up(one.problem)]
    won = [one for one in found if one.winner]

    def total_us(outcomes: Sequence[Outcome | None], time: str) -> float | None:
        times_us = [getattr(outcome, time, None) for outcome in outcomes]
        spent = [one.problem.count * us for one, us in zip(won, times_us, strict=True) if us is not None]
        return math.fsum(spent) if won and len(spent) == len(won) else None

    tuned, defaults = [one.ranking[0].outcome for one in won], [one.default for one in won]
    return NetworkTotal(
        network.name,
        sum(one.problem.count for one in found),
        total_us(tuned, "time_us"),
        total_us(defaults, "time_us"),
        total_us(tuned, "device_us"),
        total_us(defaults, "device_us"),
        without_winner=sum(one.problem.count for one in found if not one.winner),
        skipped=sum(one.count for one in network.skipped),
    )


def adds_up(problem: Problem) -> bool:
    """Tells whether it counts in a total. A pair does not, since its two steps do."""
    return not (isinstance(problem, StepProblem) and problem.is_pair)


def time_shares(found: Sequence[Result]) -> dict[Problem, float]:
    """Maps each of these that has a winner and counts in a total to its part of their time."""
    spent = {one.problem: one.spent_us for one in found if one.winner and adds_up(one.problem)}
    total_us = sum(spent.values())
    return {problem: us / total_us for problem, us in spent.items()}


def result_row(results: DeviceResults, result: Result, entry: MethodResult) -> dict[str, Any]:
    trial, ours = entry.trial, not results.target.imported
    outcome = entry.outcome or Outcome(status=Status.NOT_APPLICABLE)  # which has no figures
    planned = trial if ours and trial and trial.params else None
    best = result.winner is not None and result.winner.trial.method == entry.method
    share = results.lower_bounds.get(result.problem) if best else None
    timed = next((one for one in result.finalists if one.trial is trial and one.host), trial)
    return {
        "time_us": outcome.time_us,
        "spread_us": outcome.spread_us,
        "device_us": outcome.device_us,
        "gflops": result.problem.operations / outcome.time_us / 1e3 if outcome.time_us else None,
        "error": outcome.error if planned else None,
        "workspace_bytes": planned.workspace_bytes if planned else None,
        "params": dict(trial.params) if trial and trial.params else None,
        **dict(zip(("floor_us", "floor_share", "bound"), share or (None,) * 3, strict=True)),
        "host": timed.host if timed else "",
        "unit": timed.unit if timed else "",
        "origin": results.origin_labels[trial.origin] if trial else "",  # where it was merged from
        "method": entry.method,
        "status": str(entry.status),
        "trials": entry.trials,
        "best": best,
        "tied": entry.method in result.tied or (best and bool(result.tied)),
        "noisy": best and result.noisy,
        "stale": entry.stale,
        "checked": entry.ok and ours,
        "error_limit": results.limits.error_limit(result.problem.dtype),
        "message": without_folders(outcome.message),
    }
