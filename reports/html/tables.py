"""The page's own tables. The rest are the terminal report's."""

from collections.abc import Iterator, Sequence

from tuner.kernels.core.limits import format_size
from tuner.kernels.core.space import format_params
from tuner.reports.analysis.disagreement import Disagreement
from tuner.reports.analysis.searches import Searches
from tuner.reports.text.blocks import Block, Grid
from tuner.reports.text.sections import bound_cell
from tuner.reports.text.winners import short_label, why_no_winner, winner_text
from tuner.reports.wording import digits, ratio, slowdown
from tuner.results.devices import DeviceResults
from tuner.selection.acl import RULES


def choices(results: DeviceResults) -> Iterator[Block]:
    rows = []
    for one in sorted(results.by_layer, key=lambda result: -(result.gain or 0.0)):
        label, shape = short_label(one.layer), one.layer.describe()
        share = bound_cell(results, one.layer)
        if (best := one.winner) is None:
            rows.append((label, "none", *"-----", *share, shape, why_no_winner(one, results.limits)))
            continue
        times = digits(one.best_us), digits(one.default_us), ratio(one.gain)
        checked = (f"{best.outcome.error:.1e}", format_size(best.trial.workspace_bytes))
        costs = checked if best.trial.params else ("-", "-")
        rows.append(
            (label, winner_text(one), *times, *costs, *share, shape, format_params(best.trial.params))
        )
    share = ["of bound"] * bool(results.lower_bounds)
    titles = ("layer", "use", "us", "default us", "gain", "error", "workspace", *share, "shape", "parameters")
    yield Grid(titles, "<<>>>>>" + ">" * len(share) + "<<", rows)


def devices_side_by_side(devices: Sequence[DeviceResults]) -> Iterator[Block]:
    by_layer = [{one.layer: one for one in results.by_layer if one.winner} for results in devices]
    rows = []
    for layer in dict.fromkeys(layer for own in by_layer for layer in own):
        found = [own.get(layer) for own in by_layer]
        pairs = [(digits(one.best_us), winner_text(one)) if one else ("-", "-") for one in found]
        rows.append((short_label(layer), *(cell for pair in pairs for cell in pair)))
    titles = ("layer", *(title for results in devices for title in (f"{results.label}, us", "its winner")))
    if len(devices) > 1 and rows:
        yield Grid(titles, "<" + "><" * len(devices), rows)


def acl_picks(results: DeviceResults, disputes: Sequence[dict[str, Disagreement]]) -> Iterator[Block]:
    rows = []
    for result, dispute in zip(results.by_layer, disputes, strict=True):
        if dispute:
            found = [dispute.get(rule) for rule in RULES]
            pairs = [(one.pick, slowdown(one.slowdown)) if one else ("agrees", "-") for one in found]
            cells = (cell for pair in pairs for cell in pair)
            rows.append((short_label(result.layer), winner_text(result), *cells))
    if rows:
        titles = ("layer", "winner", *(title for rule in RULES for title in (rule, "loses")))
        yield Grid(titles, "<<" + "<>" * len(RULES), rows)
    else:
        yield "ACL's rules pick the winner on every measured layer."


def failed_trials(searches: Searches) -> Iterator[Block]:
    commonest = sorted(searches.failures.items(), key=lambda item: -item[1].methods.total())
    rows = [(status, f"{one.methods.total():,}", one.example) for status, one in commonest]
    yield Grid(("cause", "trials", "for example"), "<><", rows) if rows else "No trial failed."
