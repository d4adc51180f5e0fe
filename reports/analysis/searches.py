"""How a device's searches went: their progress, the parameters that mattered, and the trials that failed."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from tuner.db.history import Step
from tuner.db.store import Store
from tuner.errors import Status
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.results.devices import DeviceResults
from tuner.results.layers import LayerResult
from tuner.results.picking import judge

MIN_TRIALS = 6  # timed ones, under which nothing is said of a search's parameters
_MAX_TRIALS = 100  # of one search, that are read for its parameters


@dataclass(frozen=True)
class Search:
    """Of one method on one layer. `variation` is the sum of squares of its log times about their mean."""

    layer: Layer
    method: str
    trials: int
    records: Sequence[tuple[int, float]]  # the number and screened time of each trial that beat all before it
    variation: float
    explained: dict[str, float]  # of that, by each parameter alone


@dataclass
class Failure:
    example: str
    methods: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Searches:
    searches: Sequence[Search]
    failures: dict[str, Failure]  # by status


def read_searches(store: Store, results: DeviceResults) -> Searches:
    """Each layer's trials are those of the driver that its result is from."""
    by_layer = {result.layer: result for result in results.by_layer}
    searches, failures = [], dict[str, Failure]()
    for driver in sorted({result.driver for result in results.by_layer}):
        for layer, method, steps in store.history(replace(results.target, driver=driver)):
            result = by_layer.get(layer)
            if result is None or result.driver != driver or method not in results.methods:
                continue
            statuses = [_status(step, layer.dtype, results.limits) for step in steps]
            searches.append(_search(layer, method, steps, statuses))
            failed = [(s, step.message) for s, step in zip(statuses, steps, strict=True) if s != Status.OK]
            for status, message in (*failed, *_failed_finalists(result, method, results.limits)):
                failure = failures.setdefault(status, Failure(""))
                failure.methods[method] += 1
                failure.example = failure.example or message.strip().partition("\n")[0][:200]
    return Searches(searches, failures)


def importance(searches: Iterable[Search]) -> dict[str, float]:
    """The share of the variation within these searches that each parameter explains, the largest first."""
    explained, variation = defaultdict[str, float](float), 0.0
    for search in searches:
        variation += search.variation
        for name, amount in search.explained.items():
            explained[name] += amount
    ranked = sorted(explained.items(), key=lambda item: -item[1])
    return {name: amount / variation for name, amount in ranked if amount > 0}


def _status(step: Step, dtype: str, limits: Limits) -> str:
    if step.status not in (Status.OK, Status.INACCURATE):
        return step.status
    if not limits.accurate(dtype, step.error, step.peak_error):
        return Status.INACCURATE
    if dtype == "f16" and not limits.admits(json.loads(step.params)):
        return Status.INACCURATE
    return Status.OK if limits.has_room(step.workspace_bytes) else Status.OVER_WORKSPACE


def _failed_finalists(result: LayerResult, method: str, limits: Limits) -> Iterable[tuple[str, str]]:
    """Those that passed their screening, and so are not yet counted."""
    for one in result.finalists:
        failed = one.trial.method == method and judge(one, limits) is not Status.OK
        if failed and judge(replace(one, outcome=one.trial.outcome), limits) is Status.OK:
            yield judge(one, limits), one.outcome.message


def _search(layer: Layer, method: str, steps: Sequence[Step], statuses: Sequence[str]) -> Search:
    records: list[tuple[int, float]] = []
    for number, (step, status) in enumerate(zip(steps, statuses, strict=True), 1):
        if status == Status.OK and step.time_us and (not records or step.time_us < records[-1][1]):
            records.append((number, step.time_us))
    timed = [(step.params, math.log(step.time_us)) for step in steps[:_MAX_TRIALS] if step.time_us]
    variation, explained = _explain(timed) if len(timed) >= MIN_TRIALS else (0.0, {})
    return Search(layer, method, len(steps), records, variation, explained)


def _explain(timed: Sequence[tuple[str, float]]) -> tuple[float, dict[str, float]]:
    """A one-way analysis of variance for each parameter.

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
