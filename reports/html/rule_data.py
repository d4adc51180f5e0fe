"""How a device's table chooses a method, and how its rule scores, as the page's JSON."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from tuner.errors import NotApplicable
from tuner.escape import terminal_text
from tuner.kernels.core.decision import Leaf, Node, Split
from tuner.kernels.core.layer import DTYPES, Layer
from tuner.kernels.methods import METHODS
from tuner.kernels.methods.defaults import default_tree
from tuner.reports.html.results_data import rounded
from tuner.results.devices import DeviceResults
from tuner.selection.derive import Selection, derive_rule
from tuner.table.lookup import last_resort
from tuner.table.rule import Range, leaves
from tuner.table.table import Table


def lookup_data(results: DeviceResults, only_these_methods: bool) -> dict[str, Any]:
    """Of the table that `tuner export` makes of these results. `scripts/lookup.js` reads it."""
    target, only = results.target, results.methods if only_these_methods else ()
    table = Table.from_results(results.by_layer, target, results.limits, derive_rule(results), only)
    return {
        "measured": [_measured(table, result.layer) for result in results.by_layer],
        "rules": {kind: _rule(tree.root) for kind, tree in table.rule.items()},
        "defaults": {dtype: _regions(default_tree(target, dtype)) for dtype in DTYPES if target.runs_ours},
        "lastResort": last_resort(table),
        "only": only,
        "requirements": [(name, list(map(asdict, one.requirements))) for name, one in METHODS.items()],
        "own": [
            (name, {"file": terminal_text(own.file), "text": own.applies, "alternatives": own.alternatives})
            for name, own in table.own.items()
        ],
    }


def scores_data(selections: Sequence[Selection]) -> dict[str, Any]:
    """By type and layout."""
    return {
        selection.kind: {
            "layers": selection.layers,
            "scored": selection.scored,
            "heldOut": selection.held_out,
            "rules": [
                {
                    "name": terminal_text(score.name),
                    "slowdown": rounded(score.slowdown),
                    "worst": rounded(score.worst),
                    "worstShape": score.losses[0].layer.describe() if score.losses else None,
                    "cannotRun": score.cannot_run,
                }
                for score in selection.scores
            ],
        }
        for selection in selections
    }


def _measured(table: Table, layer: Layer) -> str | None:
    """The winner's method, unless today's kernels can no longer run it. None with no winner."""
    try:
        return table.lookup(layer).method if layer in table.measured else None
    except NotApplicable:
        return None


def _rule(root: Node) -> dict[str, Any]:
    """`reach` has the tree's opening tests, which leave layers unlike any measured to the default."""
    reach: dict[str, Range] = {}
    while isinstance(root, Split) and Leaf(()) in (root.then, root.otherwise):
        low, known = root.otherwise == Leaf(()), reach.get(root.feature, Range())
        limit = known._replace(most=root.at_most) if low else known._replace(least=root.at_most + 1)
        reach[root.feature], root = limit, root.then if low else root.otherwise
    return {"reach": _ranges(reach), "regions": _regions(root)}


def _regions(root: Node) -> list[dict[str, Any]]:
    return [{"ranges": _ranges(ranges), **asdict(leaf)} for ranges, leaf in leaves(root)]


def _ranges(ranges: dict[str, Range]) -> list[tuple[str, int, float | None]]:
    return [(name, least, None if most == math.inf else most) for name, (least, most) in ranges.items()]
