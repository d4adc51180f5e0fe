"""Deriving a device's selection rule from its results, and judging it beside other rules."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from tuner.db.devices import is_imported
from tuner.db.rule import Node, Tree, rule_to_data
from tuner.db.standings import Standing, standings
from tuner.db.store import Store
from tuner.kernels.limits import Limits
from tuner.kernels.methods import default_methods
from tuner.kernels.network import Network
from tuner.kernels.target import Target
from tuner.reports.acl import RULES, reference_method
from tuner.reports.fitting import fit_tree, within_experience
from tuner.reports.holdout import Folds, make_folds
from tuner.reports.samples import Samples, samples_by_kind
from tuner.reports.scoring import Chooser, Score, score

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


def refit(store: Store, target: Target) -> None:
    """Fits and stores the rules that `Table` goes by, with and without fast math."""
    evidence = store.evidence(target)
    if len(evidence) < MIN_TO_FIT:
        return
    networks = store.networks()
    for fast_math in (False, True):
        found = standings(evidence, target, Limits(fast_math=fast_math))
        trees = rule_to_data(derive_rule(found, networks, target))
        store.set_rule(target, fast_math, trees)


def derive_rule(found: Iterable[Standing], networks: Sequence[Network], target: Target) -> dict[str, Tree]:
    selections = (
        _derive(name, samples, networks, target) for name, samples in samples_by_kind(found).items()
    )
    return {selection.kind: selection.tree for selection in selections if selection.tree}


def pooled_rule(found: Iterable[Standing], like: Target) -> dict[str, Tree]:
    """One rule over the layers of several devices. Nothing says how well it does on another."""
    kinds = samples_by_kind(found).items()
    return {name: Tree(_fit(samples, like)) for name, samples in kinds if len(samples.layers) >= MIN_TO_FIT}


def assess(
    found: Iterable[Standing],
    networks: Sequence[Network],
    target: Target,
    limits: Limits,
    own_rules: Mapping[str, Chooser],
) -> list[Selection]:
    """Each type and layout's rule, scored beside the user's, ACL's, the defaults and each single method."""
    selections = []
    for name, samples in samples_by_kind(found).items():
        derived = _derive(name, samples, networks, target)
        scored = samples.take(samples.equal_search)
        rivals = _rivals(scored, target, limits, own_rules) if derived.scored >= MIN_TO_SCORE else []
        selections.append(replace(derived, scores=(*derived.scores, *rivals)))
    return selections


def _derive(name: str, samples: Samples, networks: Sequence[Network], target: Target) -> Selection:
    counts = len(samples.layers), int(samples.equal_search.sum())
    if len(samples.layers) < MIN_TO_FIT:
        return Selection(name, *counts)
    root = _fit(samples, target)
    folds = make_folds(samples.layers, networks) if counts[1] >= MIN_TO_SCORE else None
    if folds is None:
        return Selection(name, *counts, Tree(root))
    result = _cross_validate(samples, folds, target)
    return Selection(name, *counts, Tree(root, round(result.slowdown, 4)), folds.held_out, (result,))


def _fit(samples: Samples, target: Target) -> Node:
    """Our defaults say nothing of imported kernels, so their tree has to speak for every layer."""
    return fit_tree(samples) if is_imported(target) else within_experience(fit_tree(samples), samples)


def _cross_validate(samples: Samples, folds: Folds, target: Target) -> Score:
    """Our own rule is shown no generosity: a pick that fails is scored as the layer's slowest method."""
    picks = [""] * len(samples.layers)
    for train, test in folds.splits:
        tree = Tree(_fit(samples.take(train), target))
        for row in np.flatnonzero(test).tolist():
            layer, regrets = samples.layers[row], samples.regrets[row]
            open_to = [samples.methods[at] for at in np.argsort(-regrets) if not np.isnan(regrets[at])]
            ranked = tree.leaf(layer).methods
            pick = next((method for method in ranked if method in open_to), None)
            picks[row] = pick or next(m for m in (*default_methods(layer, target), *open_to) if m in open_to)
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
    if not is_imported(target):
        guesses = (default_methods(layer, target) for layer in layers)
        untuned = [next((method for method in guess if method in samples.methods), None) for guess in guesses]
        scores.append(score("default method", untuned, samples))
    return scores + [score(f"always {method}", [method] * len(layers), samples) for method in samples.methods]
