"""Makes the full text and Markdown report of one device, as blocks."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tuner.errors import Status
from tuner.kernels.choosing.conditions import joined
from tuner.kernels.core.limits import Limits, format_size
from tuner.kernels.core.problem import Problem, layer_of
from tuner.kernels.core.space import format_params
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import find_library
from tuner.kernels.probes.peak_rates import PeakRates, describe
from tuner.paths import file_label
from tuner.reports.analysis.frames import network_results, network_total, time_shares
from tuner.reports.analysis.names import Labeller, names_of
from tuner.reports.text import doubts
from tuner.reports.text.blocks import Block, Grid, Heading
from tuner.reports.text.winners import (
    BY_DEVICE,
    bracket_notes,
    device_times,
    flags,
    gain_text,
    gflops,
    winner_text,
)
from tuner.reports.wording import (
    cause,
    counted,
    digits,
    duration,
    gain,
    listed,
    method_text,
    ratio,
    winograd_tile,
)
from tuner.results.devices import DeviceResults
from tuner.results.layers import UNCONFIRMED, UNMEASURED, MethodResult, Result
from tuner.results.lower_bounds import Share, summarise
from tuner.results.picking import judge, pick, time_us

IMPORTED = "These times were imported, and are unchecked."

_SET_BY = {"arithmetic": "arithmetic", "memory": "memory traffic", "launches": "launching kernels"}
_AT_BOUND = 0.95
_LISTED = 3  # layers of a network
_MARKS = {Status.NOT_APPLICABLE: "-", UNMEASURED: "?"}
_KEY = {
    "*": "the winner",
    "=": "tied with it",
    "!": "stale",
    "~": "screened only, so it cannot win",
    "-": "does not apply",
    "?": "unmeasured",
    "x": "failed or over a limit",
}


def summary(results: DeviceResults) -> Iterator[Block]:
    yield from headline(results)
    if results.peak_rates:
        yield bounds_text(results.peak_rates, results.lower_bounds)
    yield from caveats(results)
    yield from map(str, doubts.about_short_searches(results))


def title(results: DeviceResults) -> Heading:
    driver = results.target.driver
    return Heading(results.label + (f", driver {driver}" if driver else ""), 1)


def part_heading(results: DeviceResults, part: DeviceResults) -> Iterator[Heading]:
    """Sets the layers apart from the steps before them."""
    if results.by_step and part.by_layer:
        yield Heading("Layers, tuned by themselves")


def headline(results: DeviceResults) -> Iterator[str]:
    target, found = results.target, results.by_problem
    won = [result for result in found if result.winner]
    trials = sum(entry.trials for result in found for entry in result.entries.values())
    text = f"{len(won):,} of {counted(len(found), results.noun)} with a winner"
    if not target.imported:
        text += f", from {counted(trials, 'trial')}"
    yield f"{text}. {gain_text(won)}".rstrip()
    if won:
        wins = Counter(result.ranking[0].trial.method for result in won)
        ties = sum(bool(result.tied) for result in won)
        shares = ", ".join(f"{method} {count}" for method, count in wins.most_common())
        yield f"Wins: {shares}." + f" On {counted(ties, results.noun)}, another method is tied." * bool(ties)
    yield from find_library(target.library).summary(results)


def bounds_text(peak_rates: PeakRates, shares: Mapping[Problem, Share]) -> str:
    parts = f"Peak rates: {describe(peak_rates)}.", nearness_text(shares), *doubts.about_peak_rates(shares)
    return " ".join(map(str, filter(None, parts)))


def nearness_text(shares: Mapping[Problem, Share]) -> str:
    """Says how near the winners are to their lower bounds, unless none has one or some beat theirs."""
    if (bounds := summarise(shares.values())) is None or bounds.beaten:
        return ""
    text = f"The typical winner takes {ratio(1 / bounds.of_bound)} the least time that the device's peak "
    text += "rates allow its kernels."
    if bounds.of_bound >= _AT_BOUND:
        text = "The typical winner is already as fast as the device's peak rates allow its kernels to be."
    limits = [f"{_SET_BY[bound]} on {counted(count, 'layer')}" for bound, count in bounds.set_by]
    return f"{text} What limits the speed is {listed(limits)}."


def caveats(results: DeviceResults) -> Iterator[str]:
    """Yields the limits that the winners keep to, and then what to doubt."""
    found = results.by_problem
    if results.target.imported:
        yield IMPORTED
    else:
        yield f"Limits: {limits_text(results.limits, sorted({one.problem.dtype for one in found}))}."
    for name, own in joined(result.own for result in found if not results.target.library).items():
        whose = f"{name}, from {file_label(own.file)}," if own.file else name
        if own.applies:
            more = f"; and {len(own.applies) - _LISTED} more" * (len(own.applies) > _LISTED)
            where = "; or ".join(own.applies[:_LISTED]) + more
            yield f"Beyond the measured layers, {whose} may be chosen only where: {where}."
        else:
            yield (
                f"The rule never picks {whose} for a layer that was not measured, because it failed or "
                "refused a layer of every kind that it was tried on."
            )
    yield from map(str, doubts.about_times(results))


def limits_text(limits: Limits, dtypes: Sequence[str]) -> str:
    errors = ", ".join(f"{limits.error_limit(dtype):g} in {dtype}" for dtype in dtypes)
    room = (
        "any workspace" if limits.max_workspace is None else f"workspace {format_size(limits.max_workspace)}"
    )
    return f"error {errors}; {room}"


def networks(results: DeviceResults, label: Labeller) -> Iterator[Block]:
    totals, costliest, left_out = [], [], []
    for network in results.networks:
        found, total = network_results(results, network), network_total(results, network)
        name, lost = network.name, total.without_winner
        times = duration(total.time_us), duration(total.default_us), gain(total.default_us, total.time_us)
        totals.append((name, f"{total.layers:,}", *times, f"{lost + total.skipped:,}"))
        if total.device_us and results.target.kind != "cpu":
            tuned_us, default_us = total.device_us, total.default_device_us
            times = duration(tuned_us), duration(default_us), gain(default_us, tuned_us)
            totals.append((f"{name}, on the device", "", *times, ""))

        won = [one for one in found if one.winner]
        for one in won[:_LISTED] if len(won) > 1 else ():
            costliest.append((name, *_cost_cells(one, time_shares(won), label)))
        if lost:
            names = _some_names([label(one.problem) for one in found if not one.winner])
            left_out.append((name, names, f"{lost:,}", "no winner"))
        left_out += [(name, one.name, f"{one.count:,}", one.reason) for one in network.skipped]
    if totals:
        yield Heading("Networks")
        yield Grid(("network", "layers", "total", "with defaults", "gain", "left out"), "<>>>>>", totals)
    if costliest:
        yield Grid(("network", "costliest layers", "winner", "uses", "time", "share"), "<<<>>>", costliest)
    if left_out:
        yield Grid(("network", "left out of the total", "uses", "why"), "<<><", left_out)


def costs(results: DeviceResults, shown: Sequence[Result], label: Labeller) -> Grid:
    """A share is of the time of all the device's layers, with every use of each."""
    shares = time_shares(results.by_problem)
    rows = [(*_cost_cells(one, shares, label), ratio(one.gain)) for one in shown]
    return Grid(("layer", "winner", "uses", "time", "share", "gain"), "<<>>>>", rows)


def _cost_cells(result: Result, shares: Mapping[Problem, float], label: Labeller) -> tuple[str, ...]:
    time = (duration(result.spent_us), f"{shares[result.problem]:.0%}") if result.winner else ("-", "-")
    return label(result.problem), winner_text(result), f"{result.problem.count:,}", *time


def full_names(results: DeviceResults, label: Labeller) -> Iterator[Block]:
    """Lists the names of the layers whose labels leave something out."""
    rows = [
        ("" if at else label(layer), name)
        for layer in (result.problem for result in results.by_problem)
        if layer.name not in label(layer)
        for at, name in enumerate(names_of(layer))
    ]
    if rows:
        yield Heading("Full names")
        yield Grid((results.noun, "stands for"), "<<", rows)


def methods(results: DeviceResults, label: Labeller) -> Iterator[Block]:
    """It leaves out the steps that are no convolutions, since each of those has only one method."""
    found = [one for one in results.by_problem if layer_of(one.problem)]
    if not found:
        return
    on_device = any(one.winner and one.winner.outcome.device_us for one in found)
    rows = [
        (
            label(one.problem),
            *(_time_cell(one, entry) for entry in one.entries.values()),
            ratio(one.margin) + device_times(one, one.ranking[1].outcome if one.margin else None),
            digits(gflops(one)),
            *[digits(one.winner.outcome.device_us if one.winner else None)] * on_device,
        )
        for one in found
    ]
    used = {mark for row in rows for cell in row[1 : 1 + len(results.methods)] for mark in cell}
    yield Heading("Each method's best time, in us")
    titles = (results.noun, *results.methods, "margin", "GFLOP/s", *["device us"] * on_device)
    yield Grid(titles, "<" + ">" * (len(titles) - 1), rows)
    key = "; ".join(f"{mark} {meaning}" for mark, meaning in _KEY.items() if mark in used)
    yield (
        f"Key: {key}. The margin is the next method's time over the winner's."
        + f" `device us` is the winner's time while the queue is never empty. {BY_DEVICE}" * on_device
    )
    yield from bracket_notes(row[1 + len(results.methods)] for row in rows)


def winners(results: DeviceResults, label: Labeller) -> Iterator[Block]:
    rows = []
    for result in results.by_problem:
        if (best := result.winner) and best.trial.params:
            layer = result.problem
            named = f"{label(layer)}: {layer.describe()}" if layer.name else layer.describe()
            error = f"{best.outcome.error or 0:.1e} ({results.limits.error_limit(layer.dtype):g})"
            needs = format_size(best.trial.workspace_bytes)
            rows.append(
                (
                    named,
                    *(("-", "-") if results.target.imported else (error, needs)),
                    *bound_cell(results, layer),
                    f"{best.trial.method}{flags(result)} {format_params(best.trial.params)}",
                )
            )
    if rows:
        yield Heading("Winners")
        share = ["of bound"] * bool(results.lower_bounds)
        titles = (results.noun, "error (limit)", "workspace", *share, "method and parameters")
        yield Grid(titles, "<>>" + ">" * len(share) + "<", rows)


def bound_cell(results: DeviceResults, layer: Problem) -> list[str]:
    """Returns no cell at all where no winner has a lower bound."""
    return [str(results.lower_bounds.get(layer, "-"))] if results.lower_bounds else []


def failures(results: DeviceResults, label: Labeller) -> Iterator[Block]:
    rows = [
        (label(result.problem), entry.method, cause(entry, results.limits))
        for result in results.by_problem
        for entry in doubts.failed(result)
    ]
    if rows:
        yield Heading("Methods with no usable result")
        yield Grid((results.noun, "method", "cause"), "<<<", rows)


def details(results: DeviceResults, label: Labeller) -> Iterator[Block]:
    tiles = [
        (label(result.problem), *row)
        for result in results.by_problem
        for row in _tile_rows(result, results.limits, results.target)
    ]
    if tiles:
        yield Heading("Winograd tiles")
        yield Grid((results.noun, "tile", "us", "error (limit)", "status"), "<<>><", tiles)
    stages = [
        (
            label(result.problem),
            method_text(best),
            digits(time_us(best)),
            digits(best.outcome.device_us),
            ", ".join(f"{stage} {digits(time)}" for stage, time in times.items()),
        )
        for result in results.by_problem
        for best in result.ranking
        if (times := best.outcome.stage_times_us or best.trial.outcome.stage_times_us)
    ]
    if stages:
        yield Heading("Kernel by kernel, in us")
        yield Grid((results.noun, "method", "clock", "device", "kernels, by their events"), "<<>><", stages)


def _some_names(labels: Sequence[str]) -> str:
    names = ", ".join(labels[:_LISTED])
    return f"{names} and {len(labels) - _LISTED} more" if len(labels) > _LISTED else names


def _time_cell(result: Result, entry: MethodResult) -> str:
    if entry.outcome is None or entry.status not in (Status.OK, UNCONFIRMED):
        return _MARKS.get(entry.status, "x") + " "
    mark = "~" if not entry.ok else "=" if entry.method in result.tied else " "
    if result.winner and result.winner.trial.method == entry.method:
        mark = "*"
    return "!" * entry.stale + digits(entry.outcome.time_us) + mark


def _tile_rows(result: Result, limits: Limits, target: Target) -> Iterator[tuple[str, ...]]:
    if "winograd" not in result.entries or not target.runs_ours:
        return
    tiled = [one for one in result.finalists if winograd_tile(one.trial)]
    limit = limits.error_limit(result.problem.dtype)
    for tile in sorted({one.trial.params["tile"] for one in tiled} | set(result.problem.tiles)):
        own = [one for one in tiled if one.trial.params["tile"] == tile]
        best = pick(own, limits, target) or min(own, key=time_us, default=None)
        if best is None:
            yield tile, "-", "-", UNMEASURED
        else:
            error = "-" if best.outcome.error is None else f"{best.outcome.error:.1e} ({limit:g})"
            yield tile, digits(best.outcome.time_us), error, judge(best, limits)
