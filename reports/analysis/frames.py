"""Results as pandas frames: a row for each result, and the totals of networks."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from tuner.kernels.core.layer import COLUMNS, Layer
from tuner.kernels.core.network import Network, distinct
from tuner.paths import without_folders
from tuner.results.devices import DeviceResults
from tuner.results.layers import LayerResult, MethodResult

RESULT_COLUMNS = (
    *("device", "name", *COLUMNS, "method", "status", "time_us", "error", "workspace_bytes", "trials"),
    *(
        "params",
        "best",
        "spread_us",
        "error_limit",
        "gflops",
        "tied",
        "stale",
        "checked",
        "driver",
        "message",
        "floor_share",
        "device_us",
        "noisy",
    ),
)
JSON_COLUMNS = (*RESULT_COLUMNS, "floor_us", "bound", "host", "unit", "origin")
_TOTALS = {
    "time_us": ("winner", "time_us"),
    "default_us": ("default", "time_us"),
    "device_us": ("winner", "device_us"),
    "default_device_us": ("default", "device_us"),
}


def results_frame(devices: Iterable[DeviceResults], columns: Sequence[str] = RESULT_COLUMNS) -> pd.DataFrame:
    """One row for each device, layer and method. Cells keep their Python types, with None for no value."""
    rows = []
    for results in devices:
        for result in results.by_layer:
            layer = result.layer
            shared = {"device": results.label, "driver": results.target.driver, "name": layer.name}
            shared |= layer.to_columns()
            rows += [shared | result_row(results, result, entry) for entry in result.entries.values()]
    return pd.DataFrame(rows, columns=list(columns), dtype=object)


def network_frame(network: Network, by_layer: Mapping[Layer, LayerResult]) -> pd.DataFrame:
    """A row for each distinct layer, the costliest first. Times are of all its uses; NaN with no winner."""
    layers = distinct(network.layers)
    found = [by_layer[layer] for layer in layers]
    results = {
        "winner": [one.winner.outcome if one.winner else None for one in found],
        "default": [one.default for one in found],
    }
    frame = pd.DataFrame({"layer": layers, "uses": [layer.count for layer in layers]})
    for column, (result, time) in _TOTALS.items():
        times_us = [outcome and getattr(outcome, time) for outcome in results[result]]
        frame[column] = pd.Series(times_us, dtype=float) * frame["uses"]
    return frame.sort_values("time_us", ascending=False, kind="stable")


def network_totals(network: Network, frame: pd.DataFrame) -> dict[str, Any]:
    """A total is given only where it covers every layer that has a winner."""
    timed = frame[frame["time_us"].notna()]
    whole = {column: len(timed) and timed[column].notna().all() for column in _TOTALS}
    return {
        "name": network.name,
        "layers": int(frame["uses"].sum()),
        **{column: float(timed[column].sum()) if whole[column] else None for column in _TOTALS},
        "without_winner": int(frame["uses"].sum() - timed["uses"].sum()),
        "skipped": sum(skipped.count for skipped in network.skipped),
    }


def spent_us(result: LayerResult) -> float:
    """The winner's time over all the layer's uses, or none with no winner."""
    return result.layer.count * (result.best_us or 0.0)


def result_row(results: DeviceResults, result: LayerResult, entry: MethodResult) -> dict[str, Any]:
    row = dict.fromkeys(("time_us", "spread_us", "device_us", "gflops", "error", "workspace_bytes", "params"))
    ours = not results.target.imported
    if entry.trial and entry.outcome:
        time_us = entry.outcome.time_us
        row |= {
            "time_us": time_us,
            "spread_us": entry.outcome.spread_us,
            "device_us": entry.outcome.device_us,
        }
        row["gflops"] = result.layer.operations / time_us / 1e3 if time_us else None
        if ours and entry.trial.params:
            row |= {"error": entry.outcome.error, "workspace_bytes": entry.trial.workspace_bytes}
        if entry.trial.params:
            row["params"] = dict(entry.trial.params)
    best = result.winner is not None and result.winner.trial.method == entry.method
    share = results.lower_bounds.get(result.layer) if best else None
    row |= dict(zip(("floor_us", "floor_share", "bound"), share or (None,) * 3, strict=True))
    return (
        row
        | _source(results, result, entry)
        | {
            "method": entry.method,
            "status": str(entry.status),
            "trials": entry.trials,
            "best": best,
            "tied": entry.method in result.tied or (best and bool(result.tied)),
            "noisy": best and result.noisy,
            "stale": entry.stale,
            "checked": entry.ok and ours,
            "error_limit": results.limits.error_limit(result.layer.dtype),
            "message": without_folders(entry.outcome.message) if entry.outcome else "",
        }
    )


def _source(results: DeviceResults, result: LayerResult, entry: MethodResult) -> dict[str, str]:
    """Where the time was taken, and the database that it was merged from."""
    if entry.trial is None:
        return dict.fromkeys(("host", "unit", "origin"), "")
    finals = (one for one in result.finalists if one.trial is entry.trial and one.host)
    timed = next(finals, None) or entry.trial
    return {"host": timed.host, "unit": timed.unit, "origin": results.origin_labels[entry.trial.origin]}
