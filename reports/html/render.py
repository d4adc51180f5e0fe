"""Fills the page's template. Jinja escapes every name, and the scripts get theirs as JSON."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tuner.escape import terminal_text
from tuner.kernels.methods import METHOD_NAMES
from tuner.reports.analysis.disagreement import disagreements
from tuner.reports.analysis.searches import MIN_TRIALS, Searches
from tuner.reports.html import tables
from tuner.reports.html.chart_data import chart_data
from tuner.reports.text import rule_sections, sections
from tuner.reports.text.blocks import Block, Grid, Heading
from tuner.reports.text.sections import bounds_text
from tuner.reports.text.winners import short_label
from tuner.reports.wording import ratio
from tuner.results.devices import DeviceResults
from tuner.results.layers import in_order
from tuner.selection.acl import RULES
from tuner.selection.derive import Selection

# Okabe and Ito's colours, which stay apart for colour-blind readers. Imported methods take the last three.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#b8a900", "#888888")


def render_page(
    devices: Sequence[tuple[DeviceResults, Sequence[Selection], Searches]], nothing: str, *, detail: bool
) -> str:
    """`nothing` is what a page with no device says."""
    from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {"text": terminal_text, "ratio": ratio}
    environment.tests |= {"grid": lambda b: isinstance(b, Grid), "heading": lambda b: isinstance(b, Heading)}
    found = [results for results, _, _ in devices]
    methods = in_order([*METHOD_NAMES, *(method for results in found for method in results.methods)])
    return environment.get_template("page.html.jinja").render(
        devices=[_device(*device, detail) for device in devices],
        side_by_side=list(tables.devices_side_by_side(found)),
        colours={method: _COLOURS[at % len(_COLOURS)] for at, method in enumerate(methods)},
        acl_rules=RULES,
        min_trials=MIN_TRIALS,
        nothing=nothing,
        plotly=get_plotlyjs() if devices else "",
    )


def _device(
    results: DeviceResults, selections: Sequence[Selection], searches: Searches, detail: bool
) -> dict[str, Any]:
    won = [result for result in results.by_layer if result.winner]
    gains = [(one.gain, short_label(one.layer)) for one in won if one.gain]
    disputes = [disagreements(results, result) for result in results.by_layer]
    rules = (rule_sections.rule(selection, results.target, detail=detail) for selection in selections)
    return {
        "label": results.label,
        "driver": results.target.driver,
        "gain": statistics.geometric_mean(gain for gain, _ in gains) if gains else None,
        "top_gain": max(gains, default=None),
        "won": len(won),
        "layers": len(results.by_layer),
        "trials": sum(entry.trials for one in results.by_layer for entry in one.entries.values()),
        "wins": Counter(result.ranking[0].trial.method for result in won).most_common(),
        "caveats": list(sections.caveats(results)),
        "peak_rates": bounds_text(results.peak_rates, results.lower_bounds) if results.peak_rates else "",
        "networks": _untitled(sections.networks(results)),
        "choices": list(tables.choices(results)),
        "methods": _untitled(sections.methods(results)),
        "details": list(sections.details(results)) if detail else [],
        "rules": [block for rule in rules for block in rule],
        "acl": list(tables.acl_picks(results, disputes)) if won else [],
        "failures": [*tables.failed_trials(searches), *sections.failures(results)],
        "data": chart_data(results, selections, searches, disputes),
    }


def _untitled(blocks: Iterable[Block]) -> list[Block]:
    return [block for block in blocks if not isinstance(block, Heading)]
