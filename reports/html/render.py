"""Fills the page's template. Jinja escapes every name, and the scripts get theirs as JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tuner.escape import terminal_text
from tuner.kernels.choosing.decision import FEATURES
from tuner.kernels.core import layer
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.reports.analysis.lookup_logic import PRODUCTS, SIZES
from tuner.reports.analysis.searches import FEW_TRIALS, MIN_TRIALS, PastSearch
from tuner.reports.html.model_data import model_data
from tuner.reports.html.results_data import results_data
from tuner.reports.html.rule_data import selection_data
from tuner.results.devices import DeviceResults
from tuner.results.layers import in_order
from tuner.selection.acl import RULES
from tuner.selection.derive import Selection

# Okabe and Ito's colours, which stay apart for colour-blind readers. Imported methods take the last three.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#b8a900", "#888888")


def render_page(
    devices: Sequence[tuple[DeviceResults, Sequence[Selection], Sequence[PastSearch], dict[str, Any]]],
    nothing: str,
) -> str:
    """Each device comes with its `lookup_data`. `nothing` is what a page with no device says."""
    from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["text"] = terminal_text
    tried = (method for results, *_ in devices for one in results.by_problem for method in one.entries)
    methods = in_order([*METHOD_NAMES, *tried])
    data = {
        "colours": [(method, _COLOURS[at % len(_COLOURS)]) for at, method in enumerate(methods)],
        "columns": layer.COLUMNS,
        "features": list(FEATURES),
        "maxSize": layer.MAX_SIZE,
        "maxElements": layer.MAX_ELEMENTS,
        "aclRules": RULES,
        "minTrials": MIN_TRIALS,
        "fewTrials": FEW_TRIALS,
        "devices": [
            results_data(results, searches)
            | model_data(results)
            | {
                "lookup": lookup,
                "selections": {one.kind: selection_data(one, results.target) for one in selections},
            }
            for results, selections, searches, lookup in devices
        ],
    }
    page = environment.get_template("page.html.jinja")
    plotly = get_plotlyjs() if any(results.by_layer for results, *_ in devices) else ""
    return page.render(data=data, layer=layer, sizes=SIZES | PRODUCTS, nothing=nothing, plotly=plotly)
