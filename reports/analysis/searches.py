"""Sums up a device's searches: their progress, the parameters that mattered, and the trials that failed."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.db.history import PastTrial
from tuner.db.store import Store
from tuner.errors import Status
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.problem import Problem, layer_of
from tuner.reports.wording import brief
from tuner.results.devices import DeviceResults
from tuner.results.layers import LayerResult, Result
from tuner.results.picking import judge

FEW_TRIALS = 5  # under which a winner's search is called short
MIN_TRIALS = 6  # timed ones, under which nothing is said of a search's parameters
_MAX_TRIALS = 100  # of one search, that are read for its parameters


@dataclass(frozen=True)
class FailedTrials:
    status: str
    trials: int
    example: str  # the first line of a message


@dataclass(frozen=True)
class PastSearch:
    """One method was searched on one layer. `variation` sums the squared deviations of its log times.

    The last record need not be the method's reported time. That comes from the final round, which times
    its finalists again, and which the fastest trial may never have reached.
    """

    layer: Layer
    method: str
    trials: int
    records: Sequence[tuple[int, float]]  # the number and screened time of each trial that beat all before it
    retimed_us: float | None  # the last record's time in the final round; None unless it passed that round
    variation: float
    explained: dict[str, float]  # of that, by each parameter alone
    failures: Sequence[FailedTrials]


def read_searches(store: Store, results: DeviceResults) -> list[PastSearch]:
    """Each layer's trials are those of the driver that its result is from."""
    by_layer: dict[Problem, LayerResult] = {result.layer: result for result in results.by_layer}
    return [
        _search(by_layer[layer], method, steps, results.limits)
        for driver in sorted({result.driver for result in results.by_layer})
        for layer, method, steps in store.history(replace(results.target, driver=driver))
        if layer in by_layer and by_layer[layer].driver == driver and method in results.methods
    ]


def is_short(result: Result) -> bool:
    """Judges the winner's search. Only our methods of convolution are sure to have many configurations."""
    entry = result.entries[result.winner.trial.method] if result.winner and layer_of(result.problem) else None
    return entry is not None and 0 < entry.trials < FEW_TRIALS and entry.method not in result.own


def _search(result: LayerResult, method: str, steps: Sequence[PastTrial], limits: Limits) -> PastSearch:
    records: list[tuple[int, float]] = []
    messages = defaultdict[str, list[str]](list)  # of the failures, by status
    for number, step in enumerate(steps, 1):
        if (status := _status(step, result.layer.dtype, limits)) != Status.OK:
            messages[status].append(step.message)
        elif step.time_us and (not records or step.time_us < records[-1][1]):
            records.append((number, step.time_us))

    retimed_us = None
    for one in (one for one in result.finalists if one.trial.method == method):
        if (status := judge(one, limits)) is Status.OK:
            if records and one.trial.outcome.time_us == records[-1][1]:
                retimed_us = one.outcome.time_us
        elif one.trial.status(limits) is Status.OK:  # so it is not yet counted
            messages[status].append(one.outcome.message)

    failures = [
        FailedTrials(status, len(own), brief(next(filter(None, own), ""))) for status, own in messages.items()
    ]
    timed = [(step.params, math.log(step.time_us)) for step in steps[:_MAX_TRIALS] if step.time_us]
    variation, explained = _explain(timed) if len(timed) >= MIN_TRIALS else (0.0, {})
    return PastSearch(result.layer, method, len(steps), records, retimed_us, variation, explained, failures)


def _status(step: PastTrial, dtype: str, limits: Limits) -> str:
    if step.status not in (Status.OK, Status.INACCURATE):
        return step.status
    if not limits.accurate(dtype, step.error, step.peak_error):
        return Status.INACCURATE
    if dtype == "f16" and not limits.admits(json.loads(step.params)):
        return Status.INACCURATE
    return Status.OK if limits.has_room(step.workspace_bytes) else Status.OVER_WORKSPACE


def _explain(timed: Sequence[tuple[str, float]]) -> tuple[float, dict[str, float]]:
    """Makes a one-way analysis of variance for each parameter.

    Splitting a few trials into many groups explains much by chance, so that much is taken off.
    """
    mean = sum(log_time for _, log_time in timed) / len(timed)
    variation = sum((log_time - mean) ** 2 for _, log_time in timed)
    groups = defaultdict[tuple[str, object], list[float]](list)
    parsed = json.loads(f"[{','.join(params for params, _ in timed)}]")  # one call is much quicker than many
    for params, (_, log_time) in zip(parsed, timed, strict=True):
        deviation = log_time - mean
        for setting in params.items():
            groups[setting].append(deviation)
    by_name = defaultdict[str, list[list[float]]](list)
    for (name, _), deviations in groups.items():
        by_name[name].append(deviations)
    explained = {}
    for name, own in by_name.items():
        count = sum(map(len, own))  # a parameter of one form is judged among that form's trials
        if 1 < len(own) < count and variation > 1e-12:
            means = sum(sum(group) ** 2 / len(group) for group in own)
            within = sum(deviation**2 for group in own for deviation in group) - means
            between = means - sum(map(sum, own)) ** 2 / count
            explained[name] = between - (len(own) - 1) * within / (count - len(own))
    return variation, explained
