"""Fits the tree that loses the least time, which is not the one that is right most often.

scikit-learn grows trees whose leaves hold layers, measured and made up, on which the methods do alike. Each
leaf then gets the ranking that loses least, and a split stays only if it saves more than the price of a leaf.
"""

import math
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.kernels.choosing.decision import FEATURES, Leaf, Split, TreeNode
from tuner.selection.samples import Floats, LayerSamples
from tuner.selection.surrogate import made_up_layers

RowNumbers = NDArray[np.intp]

_MAX_DEPTH = 6
_MIN_LEAF_ROWS = 10
_MEASURED_WEIGHT = 2.0  # against a made-up layer
_TOLERANCES = (0.15, 0.5, 1.5)  # a tree is grown for each: the log slowdown at which a method counts as bad
_LEAF_PRICE = 0.2  # in log slowdown, summed over layers: a leaf must save about 20% on one layer,
_LEAF_PRICE_PER_LAYER = 0.001  # and 0.1% over all of them
_ROUNDING = 1.1  # a threshold may move by this factor to become a shorter number
_REACH = 16  # a tree speaks for layers up to this many times the work of the largest that it has seen
_NAMES = list(FEATURES)


@dataclass(frozen=True)
class _Pruned:
    node: TreeNode
    cost: float  # summed log slowdown, plus the price of the leaves


def fit_tree(samples: LayerSamples) -> TreeNode:
    """The same samples always give the same tree."""
    from sklearn import config_context  # type: ignore[import-untyped]

    with config_context(skip_parameter_validation=True, assume_finite=True):
        return _Fitter(samples).fit()


class _Fitter:
    """Its rows are the measured layers and then the made-up ones, which together weigh as the measured."""

    def __init__(self, samples: LayerSamples) -> None:
        features, regrets = made_up_layers(samples)
        self._methods, self._measured = samples.methods, len(samples.layers)
        self._features = np.vstack([samples.features, features])
        self._points = np.log2(self._features).astype(np.float32)  # as scikit-learn compares them
        self._regrets = np.vstack([samples.regrets, regrets])
        self._price = max(_LEAF_PRICE, _LEAF_PRICE_PER_LAYER * self._measured)
        weights = np.repeat([_MEASURED_WEIGHT, 1.0], [self._measured, len(features)])
        self._weights = weights * self._measured / weights.sum()
        self._weighted = np.nan_to_num(self._regrets) * self._weights[:, None]
        # Rows on which the same methods run get the same pick from any ranking, so they are summed first.
        runs = ~np.isnan(self._regrets)
        cases: dict[bytes, int] = {}
        self._case = np.array([cases.setdefault(row.tobytes(), len(cases)) for row in runs])
        self._runs = np.array([np.frombuffer(case, bool) for case in cases])
        self._leaves: dict[bytes, _Pruned] = {}

    def fit(self) -> TreeNode:
        rows = np.arange(len(self._points))
        views = (np.nan_to_num(np.exp(-self._regrets / tolerance)) for tolerance in _TOLERANCES)
        trees = (self._prune(self._grow(view), 0, rows) for view in views)
        return min(trees, key=lambda pruned: pruned.cost).node

    def _grow(self, targets: Floats) -> Any:
        from sklearn.tree import DecisionTreeRegressor  # type: ignore[import-untyped]

        model = DecisionTreeRegressor(max_depth=_MAX_DEPTH, min_samples_leaf=_MIN_LEAF_ROWS, random_state=0)
        return model.fit(self._points, targets, self._weights, check_input=False).tree_

    def _prune(self, grown: Any, index: int, rows: RowNumbers) -> _Pruned:
        if (key := rows.tobytes()) not in self._leaves:
            self._leaves[key] = self._leaf(rows)
        leaf = self._leaves[key]
        if grown.children_left[index] < 0 or leaf.cost <= 2 * self._price:
            return leaf
        feature, threshold = grown.feature[index], grown.threshold[index]
        values, low = self._features[rows, feature], self._points[rows, feature].astype(float) <= threshold
        if low.all() or not low.any():
            return leaf
        at_most = round_between(
            min(int(values[low].max()), math.ceil(2**threshold / _ROUNDING)),
            max(int(values[~low].min()), math.floor(2**threshold * _ROUNDING)),
        )
        sides = rows[values <= at_most], rows[values > at_most]
        if not all((side < self._measured).any() for side in sides):
            return leaf
        then = self._prune(grown, grown.children_left[index], sides[0])
        otherwise = self._prune(grown, grown.children_right[index], sides[1])
        if leaf.cost <= then.cost + otherwise.cost:
            return leaf
        return _Pruned(Split(_NAMES[feature], at_most, then.node, otherwise.node), then.cost + otherwise.cost)

    def _leaf(self, rows: RowNumbers) -> _Pruned:
        """Starts from the order of mean regret, and moves each method to where the leaf loses least."""
        cases, count = self._case[rows], len(self._runs)
        sums = np.column_stack([np.bincount(cases, column, count) for column in self._weighted[rows].T])
        weights = np.bincount(cases, self._weights[rows], count)
        evidence, summed = weights @ self._runs, sums.sum(axis=0)
        totals = [
            dict(compress(enumerate(sums[case].tolist()), self._runs[case]))
            for case in np.flatnonzero(weights)
        ]

        def loss(ranking: list[int]) -> float:
            return float(sum(next(total[m] for m in ranking if m in total) for total in totals))

        order = sorted(
            np.flatnonzero(evidence).tolist(), key=lambda method: summed[method] / evidence[method]
        )
        least = loss(order)
        for method in list(order):
            rest = [other for other in order if other != method]
            for place in range(len(order)):
                moved = [*rest[:place], method, *rest[place:]]
                if moved != order and (lost := loss(moved)) < least - 1e-9:
                    order, least = moved, lost
        # The later methods are the fallbacks, so those are put in order too, where that costs nothing.
        for end in range(len(order) - 1, 0, -1):
            for at in range(end):
                first, second = order[at : at + 2]
                both_run = (total for total in totals if first in total and second in total)
                if sum(total[first] - total[second] for total in both_run) > 0:
                    swapped = [*order[:at], second, first, *order[at + 2 :]]
                    order = swapped if loss(swapped) <= least + 1e-9 else order
        ranked = self._regrets[rows[rows < self._measured]][:, order]
        measured = ranked[np.arange(len(ranked)), np.isnan(ranked).argmin(axis=1)]  # the first that runs
        ranking = tuple(self._methods[method] for method in order)
        return _Pruned(Leaf(ranking, len(measured), round(math.exp(measured.mean()), 4)), least + self._price)


def within_experience(node: TreeNode, samples: LayerSamples) -> TreeNode:
    """Returns the tree, with layers unlike any that it has seen left to the default."""
    groups, macs = (samples.features[:, _NAMES.index(name)] for name in ("groups", "macs"))
    if groups.max() == 1:
        node = Split("groups", 1, node, Leaf(()))
    elif groups.min() > 1:
        node = Split("groups", 1, Leaf(()), node)
    reach = _REACH * int(macs.max())
    return Split("macs", round_between(reach, 2 * reach), node, Leaf(()))


def round_between(low: int, high: int) -> int:
    """Returns a short number near the geometric mean, from `low` up to but not including `high`."""
    middle = math.isqrt(low * high)
    rounded = (round(middle, -zeros) for zeros in range(len(str(middle)) - 1, -1, -1))
    return next((number for number in rounded if low <= number < high), low)
