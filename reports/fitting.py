"""Fitting a tree that loses the least time, which is not the one that is right most often.

scikit-learn grows trees whose leaves hold layers on which the methods do alike. Each leaf then gets the
ranking that loses least, and a split stays only if it saves more than the price of another leaf.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner.db.rule import FEATURES, Leaf, Node, Split
from tuner.reports.samples import Floats, Mask, Samples

_MAX_DEPTH = 6
_FILLING_DEPTH = 2
_MIN_LEAF_LAYERS = 3
_TOLERANCES = (0.15, 0.5, 1.5)  # a tree is grown for each: the log slowdown at which a method counts as bad
_LEAF_PRICE = 0.2  # in log slowdown, summed over layers: a leaf must save about 20% on one layer,
_LEAF_PRICE_PER_LAYER = 0.001  # and 0.1% over all of them
_REACH = 16  # a tree speaks for layers up to this many times the work of the largest that it has seen
_NAMES = list(FEATURES)


@dataclass(frozen=True)
class _Pruned:
    node: Node
    cost: float  # summed log slowdown, plus the price of the leaves


def fit_tree(samples: Samples) -> Node:
    """The same samples always give the same tree."""
    from sklearn.tree import DecisionTreeRegressor  # type: ignore[import-untyped]

    points = np.log2(samples.features).astype(np.float32)  # the precision that scikit-learn compares in
    price = max(_LEAF_PRICE, _LEAF_PRICE_PER_LAYER * len(samples.layers))
    leaves: dict[bytes, _Pruned] = {}

    def prune(grown: Any, index: int, rows: Mask) -> _Pruned:
        if (key := rows.tobytes()) not in leaves:
            leaves[key] = _leaf(samples.regrets[rows], samples.methods, price)
        leaf = leaves[key]
        if grown.children_left[index] < 0 or leaf.cost <= 2 * price:
            return leaf
        feature = grown.feature[index]
        low = points[:, feature].astype(float) <= grown.threshold[index]
        then = prune(grown, grown.children_left[index], rows & low)
        otherwise = prune(grown, grown.children_right[index], rows & ~low)
        if leaf.cost <= then.cost + otherwise.cost:
            return leaf
        values = samples.features[:, feature]
        at_most = round_between(int(values[rows & low].max()), int(values[rows & ~low].min()))
        return _Pruned(Split(_NAMES[feature], at_most, then.node, otherwise.node), then.cost + otherwise.cost)

    def grow(rows: Mask, targets: Floats, depth: int) -> Any:
        model = DecisionTreeRegressor(max_depth=depth, min_samples_leaf=_MIN_LEAF_LAYERS, random_state=0)
        return model.fit(points[rows], targets[rows])

    # A ranking passes over a method that does not run, so no split is needed to fence it off. Its gaps are
    # filled with what it does on similar layers.
    everywhere, regrets = np.ones(len(points), bool), _against_steady_methods(samples.regrets)
    for column in regrets.T:
        if (runs := ~np.isnan(column)).any() and not runs.all():
            column[~runs] = grow(runs, np.tanh(column), _FILLING_DEPTH).predict(points[~runs])
    filled = regrets - np.nanmin(regrets, axis=1, keepdims=True)
    candidates = [
        prune(grow(everywhere, np.nan_to_num(np.exp(-view / tolerance)), _MAX_DEPTH).tree_, 0, everywhere)
        for view in (samples.regrets, filled)
        for tolerance in _TOLERANCES
    ]
    return min(candidates, key=lambda pruned: pruned.cost).node


def _against_steady_methods(regrets: Floats) -> Floats:
    """From the best of the methods that run on nearly every layer, so a specialist can be below 0."""
    steady = np.isnan(regrets).mean(axis=0) < 0.1
    base: Floats = np.nan_to_num(np.fmin.reduce(regrets[:, steady], axis=1, initial=np.nan))
    return regrets - base[:, None]


def within_experience(node: Node, samples: Samples) -> Node:
    """The tree, with layers unlike any that it has seen left to the default."""
    groups, macs = (samples.features[:, _NAMES.index(name)] for name in ("groups", "macs"))
    if groups.max() == 1:
        node = Split("groups", 1, node, Leaf(()))
    elif groups.min() > 1:
        node = Split("groups", 1, Leaf(()), node)
    reach = _REACH * int(macs.max())
    return Split("macs", round_between(reach, 2 * reach), node, Leaf(()))


def round_between(low: int, high: int) -> int:
    """A number from `low` up to but not including `high`: near their geometric mean, and short to write."""
    middle = math.isqrt(low * high)
    rounded = (round(middle, -zeros) for zeros in range(len(str(middle)) - 1, -1, -1))
    return next((number for number in rounded if low <= number < high), low)


def _leaf(regrets: Floats, methods: Sequence[str], price: float) -> _Pruned:
    """Starts from the order of mean regret, and moves each method to the place where the leaf loses least."""
    runs = (~np.isnan(regrets)).sum(axis=0)
    means = np.nansum(regrets, axis=0) / np.maximum(runs, 1)
    order = sorted(np.flatnonzero(runs).tolist(), key=lambda method: means[method])
    least = _loss(regrets, order)
    for method in list(order):
        rest = [other for other in order if other != method]
        for place in range(len(order)):
            moved = [*rest[:place], method, *rest[place:]]
            if moved != order and (loss := _loss(regrets, moved)) < least - 1e-9:
                order, least = moved, loss
    slowdown = round(math.exp(least / len(regrets)), 4)
    return _Pruned(Leaf(tuple(methods[index] for index in order), len(regrets), slowdown), least + price)


def _loss(regrets: Floats, order: list[int]) -> float:
    """The summed regret of taking, on each layer, the first method that runs."""
    ranked = regrets[:, order]
    return float(ranked[np.arange(len(ranked)), np.isnan(ranked).argmin(axis=1)].sum())
