"""Derives a device's selection rule from its results, and judges it beside other rules."""

import hashlib
import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from tuner.db.devices import networks_of
from tuner.db.network_names import labelled
from tuner.db.store import Store
from tuner.kernels.choosing.decision import FEATURES, Leaf, Split, TreeNode, leaf_at
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.network import Network
from tuner.kernels.core.target import Target
from tuner.kernels.methods.defaults import default_tree
from tuner.kernels.methods.registry import default_methods, may_choose
from tuner.results.devices import DeviceResults
from tuner.results.layers import LayerResult, layer_results
from tuner.selection import fitting, surrogate
from tuner.selection.acl import RULES, acl_pick
from tuner.selection.holdout import Folds, make_folds
from tuner.selection.samples import Floats, LayerSamples, samples_by_kind
from tuner.selection.scoring import Chooser, Score, score
from tuner.table.rule import Tree, rule_from_data, rule_to_data

MIN_TO_FIT = 12
MIN_TO_SCORE = 20
DERIVED = "derived rule"
DEFAULT = "default method"


@dataclass(frozen=True)
class Selection:
    """A selection holds the rule of one type and layout, and its scores."""

    kind: str
    layers: int  # with a result for every method
    scored: int  # all of those, or none if they are too few
    tree: Tree | None = None  # the derived rule
    held_out: str = ""
    scores: Sequence[Score] = ()  # the derived rule's first; empty with too few layers
    used: bool = False  # whether lookups go by `tree`; they do not where it loses to the default method
    measured_macs: tuple[int, int] = (0, 0)  # of the smallest layer and of the largest
    unevenly_searched: int = 0  # layers on which a method had under half the trials of another


@dataclass(frozen=True)
class _Fit:
    """A fit is stored with a digest of its inputs, so that unchanged results are not fitted again."""

    derived: Tree
    used: Tree  # by lookups: the derived tree, or the default method's if that scores better
    digest: str
    picks: Sequence[str]  # for each layer, by a tree fitted without it; empty if not cross-validated


def refit(store: Store, target: Target) -> None:
    """Fits and stores the rules that `Table` goes by, with and without fast math."""
    evidence = store.evidence(target)
    if len(evidence) < MIN_TO_FIT:
        return
    networks = networks_of(target, labelled(store.networks()))
    known = [fit for fast_math in (False, True) for fit in _stored_fits(store.rule(target, fast_math))]
    for fast_math in (False, True):
        trees = {}
        for name, samples in _fittable(layer_results(evidence, target, Limits(fast_math=fast_math))).items():
            fit = _fit(samples, _folds(samples, networks), target, known)
            known.append(fit)
            data = rule_to_data({"used": fit.used, "derived": fit.derived})
            trees[name] = data["used"] | {
                "derived": data["derived"],
                "digest": fit.digest,
                "picks": fit.picks,
            }
        store.set_rule(target, fast_math, trees)


def derive_rule(results: DeviceResults) -> dict[str, Tree]:
    """Returns the trees for lookups to go by."""
    known = _stored_fits(results.stored_rule)
    return {
        name: _fit(samples, _folds(samples, results.networks), results.target, known).used
        for name, samples in _fittable(results.by_layer).items()
    }


def pooled_rule(devices: Sequence[DeviceResults]) -> dict[str, Tree]:
    """Fits one rule over the layers of several devices. Nothing says how well it does on another."""
    pooled = _fittable(result for results in devices for result in results.by_layer)
    return {name: Tree(_root(samples, devices[0].target)) for name, samples in pooled.items()}


def assess(results: DeviceResults, own_rules: Mapping[str, Chooser]) -> list[Selection]:
    """Scores each type and layout's rule beside the user's, ACL's, the defaults and each single method."""
    selections, known = [], _stored_fits(results.stored_rule)
    for name, samples in samples_by_kind(results.by_layer).items():
        count = len(samples.layers)
        if count < MIN_TO_FIT:
            selections.append(Selection(name, count, 0))
            continue
        folds = _folds(samples, results.networks)
        fit = _fit(samples, folds, results.target, known)
        scores = [score(DERIVED, fit.picks, samples)] if folds else []
        if count >= MIN_TO_SCORE:
            scores += _rivals(samples, results.target, results.limits, own_rules)
        macs = samples.features[:, list(FEATURES).index("macs")]
        selections.append(
            Selection(
                kind=name,
                layers=count,
                scored=count if scores else 0,
                tree=fit.derived,
                held_out=folds.held_out if folds else "",
                scores=scores,
                used=fit.used == fit.derived,
                measured_macs=(int(macs.min()), int(macs.max())),
                unevenly_searched=int((~samples.equal_search).sum()),
            )
        )
    return selections


def _fittable(found: Iterable[LayerResult]) -> dict[str, LayerSamples]:
    return {name: one for name, one in samples_by_kind(found).items() if len(one.layers) >= MIN_TO_FIT}


def _folds(samples: LayerSamples, networks: Sequence[Network]) -> Folds | None:
    return make_folds(samples.layers, networks) if len(samples.layers) >= MIN_TO_SCORE else None


def _stored_fits(data: Mapping[str, Any]) -> list[_Fit]:
    """A rule that an earlier release stored has no `derived`, and is fitted again."""
    fits = []
    for stored in data.values():
        if "derived" in stored:
            trees = rule_from_data({"derived": stored["derived"], "used": stored})
            fits.append(_Fit(trees["derived"], trees["used"], stored["digest"], stored["picks"]))
    return fits


def _fit(samples: LayerSamples, folds: Folds | None, target: Target, known: Iterable[_Fit]) -> _Fit:
    masks = (mask for split in (folds.splits if folds else ()) for mask in split)
    arrays = *samples.sizes.values(), samples.best_us, samples.slowdowns, samples.regrets, *masks
    code = [inspect.getsource(fitting), inspect.getsource(surrogate), inspect.getsource(default_methods)]
    default = default_tree(target, samples.layers[0].dtype)
    inputs = repr(
        ([array.tobytes() for array in arrays], samples.methods, samples.own, FEATURES, default, code)
    )
    digest = hashlib.sha256(inputs.encode()).hexdigest()
    if same := next((fit for fit in known if fit.digest == digest), None):
        return same
    root = _root(samples, target)
    if folds is None:
        return _Fit(Tree(root), Tree(root), digest, [])
    picks = held_out_picks(samples, folds, target)
    ours = score(DERIVED, picks, samples)
    derived = used = Tree(root, _stored_slowdown(ours))
    if target.runs_ours:
        untuned = _default_score(samples, target)
        if untuned.slowdown < ours.slowdown and untuned.cannot_run <= ours.cannot_run:
            # As a tree, and not as no rule, so that lookups still take parameters from measured layers.
            root = fitting.within_experience(_limited_to(default, samples.methods), samples)
            used = Tree(root, _stored_slowdown(untuned))
    return _Fit(derived, used, digest, picks)


def _stored_slowdown(one: Score) -> float | None:
    return None if np.isnan(one.slowdown) else round(one.slowdown, 4)


def _limited_to(node: TreeNode, methods: Sequence[str]) -> TreeNode:
    if isinstance(node, Leaf):
        return Leaf(tuple(method for method in node.methods if method in methods))
    then, otherwise = _limited_to(node.then, methods), _limited_to(node.otherwise, methods)
    return then if then == otherwise else Split(node.feature, node.at_most, then, otherwise)


def _root(samples: LayerSamples, target: Target) -> TreeNode:
    """Our defaults say nothing of imported kernels, so their tree has to speak for every layer."""
    root = fitting.fit_tree(samples)
    return root if target.imported else fitting.within_experience(root, samples)


def held_out_picks(samples: LayerSamples, folds: Folds, target: Target) -> list[str]:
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


def _default_score(samples: LayerSamples, target: Target) -> Score:
    """As in a lookup, a method that is too large for the device gives way to the next."""

    def pick(layer: Layer, regrets: Floats) -> str | None:
        offered = list(compress(samples.methods, ~np.isnan(regrets)))
        return next((method for method in default_methods(layer, target) if method in offered), None)

    return score(DEFAULT, list(map(pick, samples.layers, samples.regrets)), samples)


def _rivals(
    samples: LayerSamples, target: Target, limits: Limits, own_rules: Mapping[str, Chooser]
) -> list[Score]:
    layers = samples.layers
    scores = [score(name, list(map(choose, layers)), samples) for name, choose in own_rules.items()]
    for rule in RULES:
        picks = [acl_pick(layer, rule, target.name, limits.fast_math) for layer in layers]
        scores.append(score(rule, picks, samples, generous=True))
    if target.runs_ours:
        scores.append(_default_score(samples, target))
    return scores + [score(f"always {method}", [method] * len(layers), samples) for method in samples.methods]
