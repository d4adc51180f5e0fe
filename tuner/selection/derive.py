"""Deriving a device's selection rule from its results, and judging it beside other rules."""

import hashlib
import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from tuner.db.devices import networks_of
from tuner.db.store import Store
from tuner.kernels.core.decision import FEATURES, Node, leaf_at
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.network import Network
from tuner.kernels.core.target import Target
from tuner.kernels.methods import default_methods, may_choose
from tuner.kernels.methods.defaults import default_tree
from tuner.results.devices import DeviceResults
from tuner.results.layers import LayerResult, layer_results
from tuner.selection import fitting, surrogate
from tuner.selection.acl import RULES, reference_method
from tuner.selection.holdout import Folds, make_folds
from tuner.selection.samples import Samples, samples_by_kind
from tuner.selection.scoring import Chooser, Score, score
from tuner.table.rule import Tree, rule_from_data, rule_to_data

MIN_TO_FIT = 12
MIN_TO_SCORE = 20
DERIVED = "derived rule"


@dataclass(frozen=True)
class Selection:
    """For one type and layout."""

    kind: str
    layers: int  # with a result for every method
    scored: int  # of those, with an equal search for every method
    tree: Tree | None = None
    held_out: str = ""
    scores: Sequence[Score] = ()  # the derived rule's first; empty with too few layers


@dataclass(frozen=True)
class _Fit:
    """Stored with a digest of all that went into it, so that unchanged results are not fitted again."""

    tree: Tree
    digest: str
    picks: Sequence[str]  # for each layer, by a tree fitted without it; empty if not cross-validated


def refit(store: Store, target: Target) -> None:
    """Fits and stores the rules that `Table` goes by, with and without fast math."""
    evidence = store.evidence(target)
    if len(evidence) < MIN_TO_FIT:
        return
    networks = networks_of(target, store.networks())
    known = [fit for fast_math in (False, True) for fit in _stored_fits(store.rule(target, fast_math))]
    for fast_math in (False, True):
        trees = {}
        for name, samples in _fittable(layer_results(evidence, target, Limits(fast_math=fast_math))).items():
            fit = _fit(samples, _folds(samples, networks), target, known)
            known.append(fit)
            trees[name] = rule_to_data({name: fit.tree})[name] | {"digest": fit.digest, "picks": fit.picks}
        store.set_rule(target, fast_math, trees)


def derive_rule(results: DeviceResults) -> dict[str, Tree]:
    known = _stored_fits(results.stored_rule)
    return {
        name: _fit(samples, _folds(samples, results.networks), results.target, known).tree
        for name, samples in _fittable(results.by_layer).items()
    }


def pooled_rule(devices: Sequence[DeviceResults]) -> dict[str, Tree]:
    """One rule over the layers of several devices. Nothing says how well it does on another."""
    pooled = _fittable(result for results in devices for result in results.by_layer)
    return {name: Tree(_root(samples, devices[0].target)) for name, samples in pooled.items()}


def assess(results: DeviceResults, own_rules: Mapping[str, Chooser]) -> list[Selection]:
    """Each type and layout's rule, scored beside the user's, ACL's, the defaults and each single method."""
    selections, known = [], _stored_fits(results.stored_rule)
    for name, samples in samples_by_kind(results.by_layer).items():
        scored = samples.take(samples.equal_search)
        tree, folds, scores = None, _folds(samples, results.networks), []
        if len(samples.layers) >= MIN_TO_FIT:
            fit = _fit(samples, folds, results.target, known)
            tree, scores = fit.tree, [_own_score(samples, fit.picks)] if folds else []
        if len(scored.layers) >= MIN_TO_SCORE:
            scores += _rivals(scored, results.target, results.limits, own_rules)
        counts = len(samples.layers), len(scored.layers)
        selections.append(Selection(name, *counts, tree, folds.held_out if folds else "", scores))
    return selections


def _fittable(found: Iterable[LayerResult]) -> dict[str, Samples]:
    return {name: one for name, one in samples_by_kind(found).items() if len(one.layers) >= MIN_TO_FIT}


def _folds(samples: Samples, networks: Sequence[Network]) -> Folds | None:
    return make_folds(samples.layers, networks) if samples.equal_search.sum() >= MIN_TO_SCORE else None


def _stored_fits(data: Mapping[str, Any]) -> list[_Fit]:
    trees = rule_from_data(data)
    return [_Fit(tree, data[name]["digest"], data[name]["picks"]) for name, tree in trees.items()]


def _fit(samples: Samples, folds: Folds | None, target: Target, known: Iterable[_Fit]) -> _Fit:
    masks = (mask for split in (folds.splits if folds else ()) for mask in split)
    arrays = *samples.sizes.values(), samples.best_us, samples.regrets, samples.equal_search, *masks
    code = [inspect.getsource(fitting), inspect.getsource(surrogate), inspect.getsource(default_methods)]
    default = default_tree(target, samples.layers[0].dtype)
    inputs = repr(
        ([array.tobytes() for array in arrays], samples.methods, samples.own, FEATURES, default, code)
    )
    digest = hashlib.sha256(inputs.encode()).hexdigest()
    if same := next((fit for fit in known if fit.digest == digest), None):
        return same
    picks = _held_out_picks(samples, folds, target) if folds else []
    slowdown = round(_own_score(samples, picks).slowdown, 4) if picks else None
    return _Fit(Tree(_root(samples, target), slowdown), digest, picks)


def _root(samples: Samples, target: Target) -> Node:
    """Our defaults say nothing of imported kernels, so their tree has to speak for every layer."""
    root = fitting.fit_tree(samples)
    return root if target.imported else fitting.within_experience(root, samples)


def _held_out_picks(samples: Samples, folds: Folds, target: Target) -> list[str]:
    """Where neither the tree nor the default offers a method, the pick is the layer's worst."""
    picks, values = [""] * len(samples.layers), samples.features.tolist()
    for train, test in folds.splits:
        root = _root(samples.take(train), target)
        for row in np.flatnonzero(test).tolist():
            layer, regrets = samples.layers[row], samples.regrets[row]
            worst_first = [samples.methods[at] for at in np.argsort(-regrets) if not np.isnan(regrets[at])]
            leaf = leaf_at(root, dict(zip(FEATURES, values[row], strict=True)))
            ruled = (m for m in leaf.methods if m in worst_first and may_choose(layer, m, samples.own))
            picks[row] = next(ruled, "") or next(
                method for method in (*default_methods(layer, target), *worst_first) if method in worst_first
            )
    return picks


def _own_score(samples: Samples, picks: Sequence[str]) -> Score:
    """Our own rule is shown no generosity: a pick that fails is scored as the layer's slowest method."""
    penalised = replace(samples, slowdowns=np.exp(samples.regrets)).take(samples.equal_search)
    return score(DERIVED, list(compress(picks, samples.equal_search)), penalised)


def _rivals(
    samples: Samples, target: Target, limits: Limits, own_rules: Mapping[str, Chooser]
) -> list[Score]:
    layers = samples.layers
    scores = [score(name, list(map(choose, layers)), samples) for name, choose in own_rules.items()]
    for rule in RULES:
        picks = [reference_method(layer, rule, target.name, limits.fast_math) for layer in layers]
        scores.append(score(rule, picks, samples, generous=True))
    if target.runs_ours:
        guesses = (default_methods(layer, target) for layer in layers)
        untuned = [next((method for method in guess if method in samples.methods), None) for guess in guesses]
        scores.append(score("default method", untuned, samples))
    return scores + [score(f"always {method}", [method] * len(layers), samples) for method in samples.methods]
