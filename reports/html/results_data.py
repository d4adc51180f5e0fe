"""Makes the page's JSON of a device's results. Figures are by layer, so the page can total any of them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tuner.db.records import Finalist
from tuner.errors import Status
from tuner.escape import terminal_text
from tuner.kernels.core.layer import DTYPES, Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.network import distinct
from tuner.kernels.core.space import format_params
from tuner.kernels.methods.registry import find_library
from tuner.reports.analysis.names import first_name, names_of, without_repeats
from tuner.reports.analysis.searches import PastSearch, is_short
from tuner.reports.html.sentences import convergence, gain_times, why_it_won
from tuner.reports.text.doubts import failed
from tuner.reports.text.winners import gflops
from tuner.reports.wording import cause, method_text
from tuner.results.devices import DeviceResults
from tuner.results.layers import UNCONFIRMED, UNMEASURED, LayerResult, MethodResult
from tuner.results.lower_bounds import summarise
from tuner.results.picking import judge, time_us
from tuner.selection.acl import RULES, acl_pick
from tuner.selection.scoring import stand_ins

ELEMENT_BYTES = dict.fromkeys(DTYPES, 1) | {"f32": 4, "f16": 2}
# The peak rates of the arithmetic that a type's kernels may use.
_UNITS = {"f32": ("f32", "mma_f32"), "f16": ("f32", "f16", "mma_f16")}
_QUANTISED_UNITS = ("int32", "dot_int8", "mma_int8")


def results_data(results: DeviceResults, searches: Sequence[PastSearch]) -> dict[str, Any]:
    target, limits = results.target, results.limits
    by_method = {(search.layer, search.method): search for search in searches}
    uses = defaultdict[Layer, list[tuple[int, int]]](list)
    networks = [one for one in results.networks if not one.steps]
    for number, network in enumerate(networks):
        for layer in distinct(network.layers):
            uses[layer].append((number, layer.count))
    dtypes = sorted({result.layer.dtype for result in results.by_layer})
    summary = find_library(target.library).summary(results)
    return {
        "label": terminal_text(results.label),
        "driver": terminal_text(target.driver),
        "imported": target.imported,
        "ours": target.runs_ours,
        "cpu": target.kind == "cpu",
        "methods": results.methods,
        "libraryNotes": list(summary),
        "errorLimits": {dtype: limits.error_limit(dtype) for dtype in dtypes},
        "workspaceLimit": limits.max_workspace,
        "peakRates": results.peak_rates,
        "roofs": {dtype: _fastest_unit(results, dtype) for dtype in dtypes if results.peak_rates},
        "networks": [
            {
                "name": terminal_text(one.name),
                "skipped": [(terminal_text(s.name), s.count, terminal_text(s.reason)) for s in one.skipped],
            }
            for one in networks
        ],
        "layers": [_layer(results, one, by_method) | {"uses": uses[one.layer]} for one in results.by_layer],
    }


def rounded(value: float | None, digits: int = 6) -> float | None:
    return float(f"{value:.{digits}g}") if value is not None and math.isfinite(value) else None


def _fastest_unit(results: DeviceResults, dtype: str) -> str:
    winners = (one.winner for one in results.by_layer if one.winner and one.layer.dtype == dtype)
    tf32 = ("mma_tf32",) * any(winner.trial.params.get("tf32", 0) == 1 for winner in winners)
    units = [unit for unit in _UNITS.get(dtype, _QUANTISED_UNITS) + tf32 if unit in results.peak_rates]
    return max(units, key=results.peak_rates.__getitem__, default="f32")


def _layer(
    results: DeviceResults, result: LayerResult, searches: Mapping[tuple[Layer, str], PastSearch]
) -> dict[str, Any]:
    layer, winner, share = result.layer, result.winner, results.lower_bounds.get(result.layer)
    elements = sum(map(math.prod, (layer.input_shape, layer.weight_shape, layer.output_shape)))
    bounds = summarise([share] if share else [])
    search = searches.get((layer, winner.trial.method)) if winner else None
    why = [*why_it_won(result, results.limits), *([convergence(search)] if search else [])]
    flags = {
        "tied": result.tied,
        "noisy": result.noisy,
        "stale": result.stale,
        "unmeasured": any(entry.status == UNMEASURED for entry in result.entries.values()),
        "short-search": is_short(result),
        "beats-peak": bounds and bounds.beaten,
    }
    return _present(
        name=terminal_text(first_name(layer, without_repeats)),
        names=list(map(terminal_text, names_of(layer))),
        shape=layer.describe(),
        columns=list(layer.to_columns().values()),
        winner=winner and winner.trial.method,
        flags=[flag for flag, holds in flags.items() if holds],
        us=rounded(result.best_us),
        deviceUs=rounded(winner.outcome.device_us if winner else None),
        defaultUs=rounded(result.default_us),
        defaultDeviceUs=rounded(result.default.device_us if result.default else None),
        gain=rounded(result.gain),
        gainTimes=gain_times(result),
        why=terminal_text(" ".join(why)),
        gflops=rounded(gflops(result)),
        intensity=rounded(layer.operations / elements / ELEMENT_BYTES[layer.dtype]),
        ofBound=share and rounded(share.of_bound, 3),
        bound=share and share.bound,
        acl=dict(_disagreements(results, result)) if winner else {},
        methods=[
            _method(results, result, entry, searches.get((layer, method)))
            for method, entry in result.entries.items()
        ],
        finalists=[] if results.target.imported else list(_finalists(result, results.limits)),
    )


def _disagreements(results: DeviceResults, result: LayerResult) -> Iterator[tuple[str, object]]:
    """Yields each of ACL's rules that picks a slower method, with that pick and any slowdown that it has.

    As in the scores, a pick stands for the better of itself and implicit-gemm, and a tie agrees.
    """
    leaders = {result.ranking[0].trial.method, *result.tied}
    for rule in RULES:
        pick = acl_pick(result.layer, rule, results.target.name, results.limits.fast_math)
        options = stand_ins(pick, results.methods, generous=True)
        if leaders.isdisjoint(options):
            slowdowns = (slowdown for method, slowdown in result.slowdowns.items() if method in options)
            yield rule, (pick, rounded(min(slowdowns, default=None)))


def _method(
    results: DeviceResults, result: LayerResult, entry: MethodResult, search: PastSearch | None
) -> dict[str, Any]:
    timed = entry.status in (Status.OK, UNCONFIRMED)
    data = _present(
        name=entry.method,
        status=entry.status,
        cause=None if timed else terminal_text(cause(entry, results.limits)),
        failed=any(one is entry for one in failed(result)),
        search=search and _search(search),
    )
    if not (timed and entry.trial and entry.outcome):
        return data
    trial, outcome, checked = entry.trial, entry.outcome, not results.target.imported
    stages = outcome.stage_times_us or trial.outcome.stage_times_us
    return data | _present(
        us=rounded(outcome.time_us),
        screenedUs=rounded(trial.outcome.time_us) if entry.ok else None,
        spreadUs=rounded(outcome.spread_us, 3),
        deviceUs=rounded(outcome.device_us),
        slowdown=rounded(result.slowdown(outcome), 4) if entry.ok else None,
        tied=entry.method in result.tied,
        stale=entry.stale,
        error=rounded(outcome.error, 2) if checked else None,
        workspaceBytes=trial.workspace_bytes if checked else None,
        params=terminal_text(format_params(trial.params)),
        stages=[(terminal_text(name), rounded(us, 4)) for name, us in stages.items()] or None,
    )


def _search(search: PastSearch) -> dict[str, Any]:
    return _present(
        trials=search.trials,
        records=[(number, rounded(best_us)) for number, best_us in search.records],
        retimedUs=rounded(search.retimed_us),
        variation=rounded(search.variation, 3),
        explained=[(terminal_text(name), rounded(part, 3)) for name, part in search.explained.items()],
        failures=[(one.status, one.trials, terminal_text(one.example)) for one in search.failures],
    )


def _finalists(result: LayerResult, limits: Limits) -> Iterator[tuple[object, ...]]:
    """Yields the fastest of each method and tile, within the limits and outside them."""
    fastest: dict[tuple[str, bool], Finalist] = {}
    for one in sorted(result.finalists, key=time_us):
        if one.outcome.time_us:
            fastest.setdefault((method_text(one), judge(one, limits) is Status.OK), one)
    for (text, allowed), one in fastest.items():
        error = rounded(one.outcome.error, 2)
        yield one.trial.method, terminal_text(text), error, rounded(time_us(one)), allowed


def _present(**fields: object) -> dict[str, Any]:
    """Leaves out what is None or False, which the scripts read alike when it is missing."""
    return {name: value for name, value in fields.items() if value is not None and value is not False}
