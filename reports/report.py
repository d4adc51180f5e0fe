"""`tuner report`: stored results as text, Markdown, CSV, JSON or a web page."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from tuner.db.store import Store
from tuner.escape import spreadsheet_text
from tuner.kernels.core.layer import one_of
from tuner.kernels.core.space import format_params
from tuner.reports.analysis.frames import JSON_COLUMNS, network_frame, network_totals, results_frame
from tuner.reports.analysis.searches import read_searches
from tuner.reports.output import json_text
from tuner.reports.text import rule_sections, sections
from tuner.reports.text.blocks import Block, as_markdown, as_text
from tuner.results.devices import Findings, Scope, gather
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
        searches = [read_searches(store, findings) for findings in devices if format_ == "html"]
    if not devices and format_ not in ("text", "markdown"):
        warnings.warn(nothing, stacklevel=2)
    if format_ == "csv":
        return _as_csv(devices)
    assessed = [(findings, _assess(findings, own_rules or {})) for findings in devices]
    if format_ == "json":
        return _as_json(assessed, scope)
    if format_ == "html":
        from tuner.reports.html.render import render_page

        pages = [(*pair, own) for pair, own in zip(assessed, searches, strict=True)]
        return render_page(pages, nothing, detail=detail)
    blocks = [block for findings, rules in assessed for block in _blocks(findings, rules, detail)]
    return (as_text if format_ == "text" else as_markdown)(blocks or [nothing])


def _assess(findings: Findings, own_rules: Mapping[str, Chooser]) -> list[Selection]:
    rules = {name: checked(name, choose, findings.methods) for name, choose in own_rules.items()}
    for name, choose in rules.items():
        layers = [standing.layer for standing in findings.standings if standing.winner]
        if missing := sum(choose(layer) is None for layer in layers):
            warnings.warn(
                f"{name} has no pick for {missing} of the {len(layers)} measured layers", stacklevel=2
            )
    return assess(findings, rules)


def _blocks(findings: Findings, selections: Sequence[Selection], detail: bool) -> Iterator[Block]:
    for section in (
        sections.summary,
        sections.networks,
        sections.methods,
        sections.winners,
        sections.failures,
    ):
        yield from section(findings)
    if detail:
        yield from sections.details(findings)
    for selection in selections:
        yield from rule_sections.rule(selection, imported=findings.target.imported, detail=detail)


def _as_csv(devices: Sequence[Findings]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, dict):
            value = format_params(value)
        if isinstance(value, str):
            return spreadsheet_text(value)
        return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(int(value))

    return results_frame(devices).map(cell).to_csv(index=False, lineterminator="\n")


def _as_json(assessed: Sequence[tuple[Findings, Sequence[Selection]]], scope: Scope) -> str:
    devices = []
    for findings, selections in assessed:
        by_layer = {standing.layer: standing for standing in findings.standings}
        devices.append(
            {
                "label": findings.label,
                "device": asdict(findings.target),
                "imported": findings.target.imported,
                "ceilings": dict(findings.ceilings),
                "networks": [network_totals(one, network_frame(one, by_layer)) for one in findings.networks],
                "results": results_frame([findings], JSON_COLUMNS).to_dict("records"),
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
