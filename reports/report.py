"""`tuner report`: stored results as text, Markdown, CSV, JSON or a web page."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from tuner.db.store import Store
from tuner.kernels.core.layer import one_of
from tuner.reports.analysis.frames import JSON_COLUMNS, network_frame, network_totals, results_frame
from tuner.reports.analysis.searches import read_searches
from tuner.reports.output import csv_text, json_text
from tuner.reports.text import rule_sections, sections
from tuner.reports.text.blocks import Block, as_markdown, as_text
from tuner.results.devices import DeviceResults, Scope, gather
from tuner.selection.derive import Selection, assess
from tuner.selection.own_rules import checked
from tuner.selection.scoring import Chooser

FORMATS = ("text", "csv", "json", "markdown", "html")
JSON_VERSION = 1

_EMPTY = "The database holds no results yet. `tuner sweep` measures some, and `tuner layers` lists the sets."


def make_report(
    db: str | os.PathLike[str],
    scope: Scope,
    format_: str = "text",
    *,
    detail: bool = False,
    own_rules: Mapping[str, Chooser] | None = None,
) -> str:
    """`own_rules`, by name, are scored beside the derived one."""
    format_ = one_of("format", format_, FORMATS)
    with Store(db) as store:
        devices = gather(store, scope)
        nothing = "No stored result matches the filters." if store.targets() else _EMPTY
        searches = [read_searches(store, results) for results in devices if format_ == "html"]
    if not devices and format_ not in ("text", "markdown"):
        warnings.warn(nothing, stacklevel=2)
    if format_ == "csv":
        return csv_text(results_frame(devices))
    assessed = [(results, _assess(results, own_rules or {})) for results in devices]
    if format_ == "json":
        return _as_json(assessed, scope)
    if format_ == "html":
        from tuner.reports.html.render import render_page

        pages = [(*pair, own) for pair, own in zip(assessed, searches, strict=True)]
        return render_page(pages, nothing, detail=detail)
    blocks = [block for results, rules in assessed for block in _blocks(results, rules, detail)]
    return (as_text if format_ == "text" else as_markdown)(blocks or [nothing])


def _assess(results: DeviceResults, own_rules: Mapping[str, Chooser]) -> list[Selection]:
    rules = {name: checked(name, choose, results.methods) for name, choose in own_rules.items()}
    for name, choose in rules.items():
        layers = [result.layer for result in results.by_layer if result.winner]
        if missing := sum(choose(layer) is None for layer in layers):
            warnings.warn(
                f"{name} has no pick for {missing} of the {len(layers)} measured layers", stacklevel=2
            )
    return assess(results, rules)


def _blocks(results: DeviceResults, selections: Sequence[Selection], detail: bool) -> Iterator[Block]:
    for section in (
        sections.summary,
        sections.networks,
        sections.methods,
        sections.winners,
        sections.failures,
    ):
        yield from section(results)
    if detail:
        yield from sections.details(results)
    for selection in selections:
        yield from rule_sections.rule(selection, results.target, detail=detail)


def _as_json(assessed: Sequence[tuple[DeviceResults, Sequence[Selection]]], scope: Scope) -> str:
    devices = []
    for results, selections in assessed:
        by_layer = {result.layer: result for result in results.by_layer}
        devices.append(
            {
                "label": results.label,
                "device": asdict(results.target),
                "imported": results.target.imported,
                "ceilings": dict(results.peak_rates),
                "networks": [network_totals(one, network_frame(one, by_layer)) for one in results.networks],
                "results": results_frame([results], JSON_COLUMNS).to_dict("records"),
                "rules": [_selection_data(selection) for selection in selections],
            }
        )
    head = {"format": "tuner-report", "version": JSON_VERSION, "limits": asdict(scope.limits)}
    return json_text(head | {"devices": devices})


def _selection_data(selection: Selection) -> dict[str, Any]:
    data = asdict(selection)
    for score, score_data in zip(selection.scores, data["scores"], strict=True):
        for loss, loss_data in zip(score.losses, score_data["losses"], strict=True):
            loss_data["layer"] = {"name": loss.layer.name, **loss.layer.to_columns()}
    return data
