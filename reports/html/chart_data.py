"""The figures that the page's charts are drawn from. The script only arranges them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from tuner.db.records import Finalist
from tuner.errors import Status
from tuner.escape import terminal_text
from tuner.kernels.core.decision import FEATURES, features
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.reports.analysis.disagreement import Disagreement
from tuner.reports.analysis.searches import Search, Searches, importance
from tuner.reports.text.winners import gflops, short_label, winner_text
from tuner.reports.wording import method_text
from tuner.results.devices import DeviceResults
from tuner.results.layers import UNCONFIRMED, LayerResult
from tuner.results.picking import judge, time_us
from tuner.selection.derive import Selection
from tuner.table.rule import kind, leaves

_ELEMENT_BYTES = {"f32": 4, "f16": 2}  # quantised types take one
_PARAMETERS_SHOWN = 4


def chart_data(
    results: DeviceResults,
    selections: Sequence[Selection],
    searches: Searches,
    disputes: Sequence[dict[str, Disagreement]],
) -> dict[str, Any]:
    """`layers` are in the order of the results, as are the rows of the table of methods."""
    by_layer = defaultdict[Layer, list[Search]](list)
    for search in searches.searches:
        by_layer[search.layer].append(search)
    dtypes = sorted({result.layer.dtype for result in results.by_layer})
    return {
        "methods": results.methods,
        "features": list(FEATURES),
        "layers": [
            _layer(result, results, by_layer[result.layer], dispute)
            for result, dispute in zip(results.by_layer, disputes, strict=True)
        ],
        "regions": {selection.kind: list(_regions(selection)) for selection in selections},
        "roof": _roof(results.by_layer),
        "errorLimits": {dtype: results.limits.error_limit(dtype) for dtype in dtypes},
        "importance": {
            method: _leading([search for search in searches.searches if search.method == method])
            for method in results.methods
        },
        "failures": {status: failure.methods for status, failure in searches.failures.items()},
    }


def least_bytes(layer: Layer) -> int:
    """What any method must move: the input, the weights and the output, once each."""
    shapes = layer.input_shape, layer.weight_shape, layer.output_shape
    return sum(map(math.prod, shapes)) * _ELEMENT_BYTES.get(layer.dtype, 1)


def _layer(
    result: LayerResult, results: DeviceResults, searches: Sequence[Search], dispute: dict[str, Disagreement]
) -> dict[str, Any]:
    layer = result.layer
    return {
        "name": terminal_text(short_label(layer)),
        "shape": layer.describe(),
        "kind": kind(layer),
        "features": list(features(layer).values()),
        "method": result.winner and result.winner.trial.method,
        "winner": winner_text(result),
        "us": _short(result.best_us),
        "defaultUs": _short(result.default_us),
        "gain": _short(result.gain),
        "gflops": _short(gflops(result)),
        "intensity": _short(layer.operations / least_bytes(layer)),
        "times": {
            method: [_short(entry.outcome.time_us), _short(entry.outcome.spread_us), entry.ok]
            for method, entry in result.entries.items()
            if entry.outcome and entry.outcome.time_us and entry.status in (Status.OK, UNCONFIRMED)
        },
        "acl": {rule: [one.pick, _short(one.slowdown)] for rule, one in dispute.items()},
        "errors": [] if results.target.imported else list(_errors(result, results.limits)),
        "searches": {
            search.method: {
                "trials": search.trials,
                "records": [(number, _short(best_us)) for number, best_us in search.records],
                "importance": _leading([search]),
            }
            for search in searches
            if search.records
        },
    }


def _errors(result: LayerResult, limits: Limits) -> Iterator[tuple[object, ...]]:
    """The fastest finalist of each method and tile, within the limits and outside them."""
    fastest: dict[tuple[str, bool], Finalist] = {}
    for one in sorted(result.finalists, key=time_us):
        if _short(one.outcome.error) and one.outcome.time_us:
            fastest.setdefault((method_text(one), judge(one, limits) is Status.OK), one)
    for (text, allowed), one in fastest.items():
        yield one.trial.method, terminal_text(text), _short(one.outcome.error), _short(time_us(one)), allowed


def _roof(by_layer: Sequence[LayerResult]) -> dict[str, float | None]:
    """OpenCL tells neither a peak rate nor a bandwidth, so these are the highest that were reached."""
    results = [(best.trial, time_us(best)) for result in by_layer for best in result.ranking]
    rates = [(trial.operations or trial.layer.operations) / us / 1e3 for trial, us in results]
    flows = [least_bytes(trial.layer) / us / 1e3 for trial, us in results]
    return {"gflops": _short(max(rates, default=None)), "gbPerS": _short(max(flows, default=None))}


def _regions(selection: Selection) -> Iterator[dict[str, Any]]:
    for ranges, leaf in leaves(selection.tree.root) if selection.tree else ():
        if leaf.methods:
            bounds = {name: (low, None if high == math.inf else high) for name, (low, high) in ranges.items()}
            yield {"method": leaf.methods[0], "ranges": bounds, "layers": leaf.layers}


def _leading(searches: Sequence[Search]) -> list[tuple[str, float]]:
    shares = list(importance(searches).items())[:_PARAMETERS_SHOWN]
    return [(terminal_text(name), round(share, 2)) for name, share in shares if share >= 0.005]


def _short(value: float | None) -> float | None:
    return float(f"{value:.4g}") if value is not None and math.isfinite(value) else None
