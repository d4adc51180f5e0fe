"""Makes the page's JSON of how a device's table chooses a method, and how its rule scores."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from tuner.errors import NotApplicable
from tuner.escape import command_text, terminal_text
from tuner.kernels.core.target import Target
from tuner.paths import file_label
from tuner.reports.analysis.lookup_logic import lookup_logic
from tuner.reports.html.results_data import ELEMENT_BYTES, rounded
from tuner.reports.text import rule_words
from tuner.results.devices import DeviceResults
from tuner.selection.derive import Selection, derive_rule
from tuner.table.lookup import CLOSE
from tuner.table.rule import Range, leaves
from tuner.table.table import Table

_MOST_INDEXED = 2**31 - 1  # elements, since our kernels' indices have 32 bits


def lookup_data(results: DeviceResults, only_these_methods: bool) -> dict[str, Any]:
    """Describes the table that `tuner export` makes of these results, for `scripts/lookup.js`."""
    target, only = results.target, results.methods if only_these_methods else ()
    found = [*sorted(results.by_step, key=lambda one: one.step.key), *results.by_layer]
    table = Table.from_results(found, target, results.limits, derive_rule(results), only)
    logic = lookup_logic(table.rule, [table], target)
    return {
        "known": list(_known(table)) if results.by_layer else [],  # a page of models alone has no form
        "close": CLOSE,
        "rankings": [(source, where, asdict(tree)) for source, where, tree in logic.rankings],
        "demands": list(logic.demands.items()),
        "mostIndexed": _MOST_INDEXED,
        "mostElements": {dtype: target.max_buffer_bytes // size for dtype, size in ELEMENT_BYTES.items()},
        "own": [(name, terminal_text(file_label(own.file)), own.applies) for name, own in table.own.items()],
    }


def selection_data(selection: Selection, target: Target) -> dict[str, Any]:
    """Describes the derived rule of one type and layout, with the text report's words for it."""
    data: dict[str, Any] = {
        "heading": rule_words.heading(selection).text,
        "used": selection.used,
        "scored": selection.scored,
        "heldOut": selection.held_out,
        "survey": command_text(["tuner", "sweep", *rule_words.survey(selection, target)]),
    }
    if selection.tree is None:
        return data | {"verdict": rule_words.no_rule_text(selection), "regions": []}
    root, reach = rule_words.within_reach(selection.tree.root)
    uneven = selection.unevenly_searched
    return data | {
        "verdict": rule_words.verdict_text(selection),
        "range": rule_words.range_text(selection),
        "macs": selection.measured_macs,
        "uneven": rule_words.uneven_text(uneven) if uneven else "",
        "reach": _ranges(reach),
        "regions": [
            {"ranges": _ranges(ranges), "methods": rule_words.shown_methods(leaf, target)}
            for ranges, leaf in leaves(root)
        ],
        "scores": [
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


def _known(table: Table) -> Iterator[tuple[list[object], str, str]]:
    """Yields the columns, method and source of each layer that was timed, by itself or as a model's step."""
    for layer in dict.fromkeys([*table.measured, *(step.layer for step in table.steps if step.layer)]):
        with suppress(NotApplicable):
            choice = table.lookup(layer)
            if layer in table.measured or choice.time_us:
                yield list(layer.to_columns().values()), choice.method, choice.source


def _ranges(ranges: dict[str, Range]) -> list[tuple[str, int, float | None]]:
    return [(name, least, None if most == math.inf else most) for name, (least, most) in ranges.items()]
