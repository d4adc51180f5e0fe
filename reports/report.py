"""`tuner report` shows stored results as text, Markdown, CSV, JSON or a web page."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, TypeVar

from tuner.db.network_names import set_labels
from tuner.db.store import Store
from tuner.errors import InputError
from tuner.escape import command_text
from tuner.kernels.core.layer import one_of
from tuner.paths import file_labels
from tuner.reports.analysis.frames import JSON_COLUMNS, network_total, results_frame
from tuner.reports.analysis.layer_filter import EVERY_LAYER, LayerFilter
from tuner.reports.analysis.models import model_figures, step_figures
from tuner.reports.analysis.names import Labeller, labeller, short_label
from tuner.reports.analysis.searches import read_searches
from tuner.reports.output import csv_text, json_text
from tuner.reports.text import models, rule_sections, sections
from tuner.reports.text.blocks import WIDTH, Block, as_markdown, as_text
from tuner.reports.text.overview import Command, overview
from tuner.results.devices import DeviceResults, Scope, gather
from tuner.results.layers import Result
from tuner.selection.derive import Selection, assess
from tuner.selection.own_rules import checked
from tuner.selection.scoring import Chooser

FORMATS = ("text", "csv", "json", "markdown", "html")
JSON_VERSION = 1

_R = TypeVar("_R", bound=Result)

_EMPTY = "The database holds no results yet. `tuner sweep` measures some, and `tuner layers` lists the sets."


def _plain_command(*words: str) -> str:
    return command_text(["tuner", *words])


def make_report(
    db: str | os.PathLike[str],
    scope: Scope,
    format_: str = "text",
    *,
    detail: bool = False,
    wanted: LayerFilter = EVERY_LAYER,
    own_rules: Mapping[str, Chooser] | None = None,
    command: Command = _plain_command,
    width: int = WIDTH,
) -> str:
    """`own_rules`, by name, are scored beside the derived one. `command` spells those that it suggests."""
    format_ = one_of("format", format_, FORMATS)
    if wanted and format_ == "html":
        raise InputError("--layer and --top do not go with --format html; the page has a filter of its own")
    with Store(db) as store:
        stored, several = gather(store, scope), len(store.targets()) > 1
        devices = list(map(_in_use, stored))
        nothing = "No stored result matches the filters." if store.targets() else _EMPTY
        command = partial(_on_sets, command, set_labels(store.networks(), scope.sets) if scope.sets else [])
        searches = [read_searches(store, results) for results in devices if format_ == "html"]
    if not devices and format_ not in ("text", "markdown"):
        warnings.warn(nothing, stacklevel=2)
    shown = [_narrowed(results, wanted) for results in devices]
    if devices and not any(results.by_problem for results in shown):
        raise wanted.no_match(" or ".join(sorted({part.noun for one in devices for part in one.parts})))
    if format_ == "csv":
        return csv_text(results_frame(shown))
    assess_ = partial(_assess, own_rules=own_rules or {})
    if format_ == "json":
        return _as_json(devices, shown, list(map(assess_, devices)), scope)
    if format_ == "html":
        from tuner.reports.html.render import render_page
        from tuner.reports.html.rule_data import lookup_data

        lookups = [lookup_data(results, only_these_methods=bool(scope.methods)) for results in stored]
        return render_page(list(zip(devices, map(assess_, devices), searches, lookups, strict=True)), nothing)
    blocks: list[Block] = []
    for results, chosen in zip(devices, shown, strict=True):
        if not wanted and not detail and format_ == "text":
            own_command = partial(_on_device, command, results) if several else command
            blocks += overview(results, assess_(results), own_command)
            continue
        blocks += [sections.title(results)] * bool(chosen.by_problem)
        for part in results.parts:
            label = labeller(part.result_of) if format_ == "text" else short_label
            if (own := _narrowed(part, wanted)).by_problem:
                blocks += sections.part_heading(chosen, own)
                if wanted:
                    blocks += _chosen(part, own, label, detail)
                else:
                    blocks += _everything(part, assess_(part), label, detail)
                blocks += sections.full_names(own, label) if detail or wanted.text is not None else ()
    return as_text(blocks or [nothing], width) if format_ == "text" else as_markdown(blocks or [nothing])


def _in_use(results: DeviceResults) -> DeviceResults:
    """Leaves out the steps that no model has, such as a convolution in the type that lost."""
    used = {step for network in results.networks for step in network.steps}
    return replace(results, by_step=[one for one in results.by_step if one.step in used]) if used else results


def _narrowed(results: DeviceResults, wanted: LayerFilter) -> DeviceResults:
    """Keeps the wanted layers and steps, and no networks, since their totals need all of those."""

    def chosen(found: Sequence[_R]) -> list[_R]:
        by_problem = {one.problem: one for one in found}
        return [by_problem[one] for one in wanted.choose(by_problem, lambda one: by_problem[one].spent_us)]

    if not wanted:
        return results
    return replace(results, by_layer=chosen(results.by_layer), by_step=chosen(results.by_step), networks=())


def _on_sets(command: Command, sets: Sequence[str], name: str, *words: str) -> str:
    chosen = [word for one in sets for word in ("--set", one) if name in ("report", "check")]
    return command(name, *words, *chosen)


def _on_device(command: Command, results: DeviceResults, name: str, *words: str) -> str:
    """A sweep chooses among the machine's devices, whose names do not mention a library."""
    name_here = results.target.name.rpartition(" with ")[0] if results.target.library else results.target.name
    device = name_here if name == "sweep" else results.label
    return command(name, *words, "--device", device)


def _assess(results: DeviceResults, own_rules: Mapping[str, Chooser]) -> list[Selection]:
    labels = file_labels(own_rules)
    rules = {labels[name]: checked(name, choose, results.methods) for name, choose in own_rules.items()}
    for name, choose in rules.items():
        layers = [result.layer for result in results.by_layer if result.winner]
        if missing := sum(choose(layer) is None for layer in layers):
            warnings.warn(
                f"{name} has no pick for {missing} of the {len(layers)} measured layers", stacklevel=2
            )
    return assess(results, rules)


def _everything(
    results: DeviceResults, selections: Sequence[Selection], label: Labeller, detail: bool
) -> Iterator[Block]:
    figures = model_figures(results)
    yield from models.totals(figures)
    yield from sections.summary(results)
    yield from models.step_lists(figures) if results.by_step else sections.networks(results, label)
    yield from _layer_by_layer(results, label, detail)
    for selection in selections:
        yield from rule_sections.rule(selection, results.target, detail=detail, label=label)


def _chosen(results: DeviceResults, chosen: DeviceResults, label: Labeller, detail: bool) -> Iterator[Block]:
    if chosen.by_step:
        figures = {result.problem: (result, step) for result, step in step_figures(results.by_step)}
        yield from models.steps([figures[step] for step in chosen.result_of])
    else:
        yield sections.costs(results, chosen.by_layer, label)
    yield from _layer_by_layer(chosen, label, detail)


def _layer_by_layer(results: DeviceResults, label: Labeller, detail: bool) -> Iterator[Block]:
    for section in (sections.methods, sections.winners, sections.failures, *[sections.details] * detail):
        yield from section(results, label)


def _as_json(
    found: Sequence[DeviceResults],
    shown: Sequence[DeviceResults],
    rules: Sequence[Sequence[Selection]],
    scope: Scope,
) -> str:
    devices = [
        {
            "label": results.label,
            "device": asdict(results.target),
            "imported": results.target.imported,
            "ceilings": dict(results.peak_rates),
            "networks": [network_total(results, one)._asdict() for one in results.networks if not one.steps],
            "models": [
                one._asdict() | {"steps": [step._asdict() for _, step in one.steps]}
                for one in model_figures(results)
            ],
            "results": results_frame([chosen], JSON_COLUMNS).to_dict("records"),
            "rules": [_selection_data(selection) for selection in selections],
        }
        for results, chosen, selections in zip(found, shown, rules, strict=True)
    ]
    head = {"format": "tuner-report", "version": JSON_VERSION, "limits": asdict(scope.limits)}
    return json_text(head | {"devices": devices})


def _selection_data(selection: Selection) -> dict[str, Any]:
    data = asdict(selection)
    for score, score_data in zip(selection.scores, data["scores"], strict=True):
        for loss, loss_data in zip(score.losses, score_data["losses"], strict=True):
            loss_data["layer"] = {"name": loss.layer.name, **loss.layer.to_columns()}
    return data
