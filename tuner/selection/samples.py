"""Holds measured layers as arrays, for fitting a rule and for scoring one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from tuner.errors import Status
from tuner.kernels.choosing.conditions import OwnMethods, joined
from tuner.kernels.choosing.decision import FEATURES, sizes
from tuner.kernels.core.layer import Layer
from tuner.results.layers import UNCONFIRMED, UNMEASURED, LayerResult, MethodResult, in_order
from tuner.table.rule import kind

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_SIZES = sorted({"span_h", "span_w"}.union(*FEATURES.values()))
_PASSED_OVER = (Status.NOT_APPLICABLE, Status.TOO_LARGE, Status.OVER_WORKSPACE)


@dataclass(frozen=True)
class LayerSamples:
    """Each layer has a row. `slowdowns` and `regrets` have a column for each of `methods`."""

    layers: Sequence[Layer]
    methods: Sequence[str]
    sizes: Mapping[str, Floats]  # by name
    best_us: Floats
    slowdowns: Floats  # against the layer's winner; NaN where the method has no usable result
    regrets: Floats  # log of the slowdown; NaN only where a lookup would pass on to the next method
    equal_search: Mask
    own: OwnMethods  # those of the methods that are not ours

    @property
    def features(self) -> Floats:
        return feature_rows(self.sizes)

    def take(self, rows: Mask) -> "LayerSamples":
        layers = list(compress(self.layers, rows))
        kept = {name: column[rows] for name, column in self.sizes.items()}
        arrays = self.best_us[rows], self.slowdowns[rows], self.regrets[rows], self.equal_search[rows]
        return LayerSamples(layers, self.methods, kept, *arrays, self.own)


def feature_rows(known: Mapping[str, Floats]) -> Floats:
    """Turns layers' sizes into a column for each of `FEATURES`."""
    return np.column_stack([np.prod([known[name] for name in names], axis=0) for names in FEATURES.values()])


def samples_by_kind(by_layer: Iterable[LayerResult]) -> dict[str, LayerSamples]:
    """Takes the layers that have a winner. Those of several devices may be pooled."""
    groups: dict[str, list[LayerResult]] = {}
    for result in by_layer:
        if result.winner:
            groups.setdefault(kind(result.layer), []).append(result)
    return {name: _samples(groups[name]) for name in sorted(groups)}


def _samples(by_layer: list[LayerResult]) -> LayerSamples:
    tried = (entry for one in by_layer for entry in one.entries.values() if entry.status != UNMEASURED)
    methods = in_order(entry.method for entry in tried)
    by_layer = [one for one in by_layer if _complete(one, methods)]
    entries = [
        [one.entries.get(method) or MethodResult(method, Status.NOT_APPLICABLE) for method in methods]
        for one in by_layer
    ]
    shape = len(by_layer), len(methods)

    best_us = np.array([one.best_us for one in by_layer], float)
    table = [[_slowdown(one, entry) for entry in row] for one, row in zip(by_layer, entries, strict=True)]
    slowdowns = np.array(table).reshape(shape)
    # A method that applies but failed, or has no imported time, is no better than the layer's slowest.
    failed = np.array([[entry.status not in _PASSED_OVER for entry in row] for row in entries], bool)
    worst = np.nanmax(slowdowns, axis=1, keepdims=True, initial=2.0)
    regrets = np.log(np.where(np.isnan(slowdowns) & failed.reshape(shape), worst, slowdowns))

    rows = [sizes(one.layer) for one in by_layer]
    columns = {name: np.array([row[name] for row in rows], float) for name in _SIZES}
    equal = np.array([_equal_search(row, one.own) for one, row in zip(by_layer, entries, strict=True)], bool)
    layers = [one.layer for one in by_layer]
    return LayerSamples(
        layers, methods, columns, best_us, slowdowns, regrets, equal, joined(one.own for one in by_layer)
    )


def _complete(result: LayerResult, methods: list[str]) -> bool:
    """Where a method was never tried, the best is not known. Imported times are taken as all there is."""
    entries = [result.entries[method] for method in methods if method in result.entries]
    imported = not any(entry.trials for entry in entries)
    return imported or all(entry.status != UNMEASURED for entry in entries)


def _slowdown(result: LayerResult, entry: MethodResult) -> float:
    """A method too slow for the final round still has the time of its screening."""
    if entry.status in (Status.OK, UNCONFIRMED) and entry.outcome and entry.outcome.time_us:
        return result.slowdown(entry.outcome)
    return np.nan


def _equal_search(entries: list[MethodResult], own: OwnMethods) -> bool:
    """Tells whether each of our methods that ran had at least half the trials of the one searched most.

    Another's method may have few configurations, or only one.
    """
    counts = {entry.method: entry.trials for entry in entries if entry.status not in _PASSED_OVER}
    return all(2 * count >= max(counts.values()) for method, count in counts.items() if method not in own)
