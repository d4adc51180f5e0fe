"""The text and Markdown report of one device, as blocks."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tuner.errors import Status
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits, format_size
from tuner.kernels.core.space import format_params
from tuner.kernels.core.target import Target
from tuner.reports.analysis.frames import network_frame, network_totals
from tuner.reports.text.blocks import Block, Grid, Heading, counted, digits, duration, ratio
from tuner.reports.text.winners import (
    BY_DEVICE,
    cause,
    flags,
    gain_text,
    gflops,
    method_text,
    noise_text,
    short_label,
    winner_text,
)
from tuner.results.devices import Findings
from tuner.results.layers import UNCONFIRMED, UNMEASURED, Entry, Standing
from tuner.results.lower_bounds import floors_text
from tuner.results.picking import judge, pick, time_us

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


def summary(findings: Findings) -> Iterator[Block]:
    target, found = findings.target, findings.standings
    won = [standing for standing in found if standing.winner]
    yield Heading(findings.label + (f", driver {target.driver}" if target.driver else ""), 1)
    trials = sum(entry.trials for standing in found for entry in standing.entries.values())
    headline = f"{len(won):,} of {counted(len(found), 'layer')} with a winner"
    if not target.imported:
        headline += f", from {counted(trials, 'trial')}"
    yield f"{headline}. {gain_text(won)}".rstrip()
    if won:
        wins = Counter(standing.ranking[0].trial.method for standing in won)
        ties = sum(bool(standing.tied) for standing in won)
        shares = ", ".join(f"{method} {count}" for method, count in wins.most_common())
        yield f"Wins: {shares}." + f" {ties:,} of them tied with another method." * bool(ties)
    if findings.ceilings:
        yield floors_text(findings.ceilings, findings.floors)
    yield from caveats(findings)


def caveats(findings: Findings) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    found = findings.standings
    if findings.target.imported:
        yield "These times were imported, and are unchecked."
    else:
        yield f"Limits: {limits_text(findings.limits, sorted({one.layer.dtype for one in found}))}."
    if not any(standing.winner for standing in found):
        yield (
            "No method has a usable result; the causes are below. `tuner sweep` goes on where one stopped, "
            "`tuner devices` tests the device, and --fast-math, --max-error and --max-workspace set limits."
        )
    if stale := sum(standing.stale for standing in found):
        yield (
            f"Stale: {counted(stale, 'winner')} from another driver or older kernels. "
            "`tuner check --update` measures them again."
        )
    if noisy := noise_text(found):
        yield noisy
    if untried := sum(any(e.status == UNMEASURED for e in one.entries.values()) for one in found):
        yield f"Unmeasured: {counted(untried, 'layer')} with a method that applies and has no time."


def limits_text(limits: Limits, dtypes: Sequence[str]) -> str:
    errors = ", ".join(f"{limits.error_limit(dtype):g} in {dtype}" for dtype in dtypes)
    room = (
        "any workspace" if limits.max_workspace is None else f"workspace {format_size(limits.max_workspace)}"
    )
    return f"error {errors}; {room}"


def networks(findings: Findings) -> Iterator[Block]:
    by_layer = {standing.layer: standing for standing in findings.standings}
    totals, costliest, left_out = [], [], []
    for network in findings.networks:
        name, frame = network.name, network_frame(network, by_layer)
        total = network_totals(network, frame)
        tuned, default, lost = total["time_us"], total["default_us"], total["without_winner"]
        times = [duration(time) if time else "-" for time in (tuned, default)]
        gain = ratio(default and default / tuned)
        totals.append((name, f"{total['layers']:,}", *times, gain, f"{lost + total['skipped']:,}"))
        if (own := total["device_us"]) and findings.target.kind != "cpu":
            untuned = total["default_device_us"]
            times = [duration(own), duration(untuned) if untuned else "-"]
            totals.append((f"{name}, on the device", "", *times, ratio(untuned and untuned / own), ""))

        timed = frame.dropna(subset="time_us")
        if len(timed) > 1:
            for layer, time in timed.head(_LISTED)[["layer", "time_us"]].to_numpy():
                cost = f"{layer.count:,}", duration(time), f"{time / tuned:.0%}"
                costliest.append((name, short_label(layer), winner_text(by_layer[layer]), *cost))
        if lost:
            left_out.append(
                (name, _some_names(list(frame["layer"].drop(timed.index))), f"{lost:,}", "no winner")
            )
        left_out += [(name, one.name, f"{one.count:,}", one.reason) for one in network.skipped]
    if totals:
        yield Heading("Networks")
        yield Grid(("network", "layers", "total", "with defaults", "gain", "left out"), "<>>>>>", totals)
    if costliest:
        yield Grid(("network", "costliest layers", "winner", "uses", "time", "share"), "<<<>>>", costliest)
    if left_out:
        yield Grid(("network", "left out of the total", "uses", "why"), "<<><", left_out)


def methods(findings: Findings) -> Iterator[Block]:
    on_device = any(one.winner and one.winner.outcome.device_us for one in findings.standings)
    rows = [
        (
            short_label(one.layer),
            *(_time_cell(one, entry) for entry in one.entries.values()),
            ratio(one.margin),
            digits(gflops(one)),
            *[digits(one.winner.outcome.device_us if one.winner else None)] * on_device,
        )
        for one in findings.standings
    ]
    used = {mark for row in rows for cell in row[1 : 1 + len(findings.methods)] for mark in cell}
    yield Heading("Each method's best time, in us")
    titles = ("layer", *findings.methods, "margin", "GFLOP/s", *["device us"] * on_device)
    yield Grid(titles, "<" + ">" * (len(titles) - 1), rows)
    key = "; ".join(f"{mark} {meaning}" for mark, meaning in _KEY.items() if mark in used)
    yield (
        f"Key: {key}. The margin is the next method's time over the winner's."
        + f" `device us` is the winner's time while the queue is never empty. {BY_DEVICE}" * on_device
    )


def winners(findings: Findings) -> Iterator[Block]:
    rows = []
    for standing in findings.standings:
        if (best := standing.winner) and best.trial.params:
            layer = standing.layer
            label = f"{short_label(layer)}: {layer.describe()}" if layer.name else layer.describe()
            error = f"{best.outcome.error:.1e} ({findings.limits.error_limit(layer.dtype):g})"
            needs = format_size(best.trial.workspace_bytes)
            rows.append(
                (
                    label,
                    error,
                    needs,
                    *floor_cell(findings, layer),
                    f"{best.trial.method}{flags(standing)} {format_params(best.trial.params)}",
                )
            )
    if rows:
        yield Heading("Winners")
        floor = ["of floor"] * bool(findings.floors)
        titles = ("layer", "error (limit)", "workspace", *floor, "method and parameters")
        yield Grid(titles, "<>>" + ">" * len(floor) + "<", rows)


def floor_cell(findings: Findings, layer: Layer) -> list[str]:
    """None at all where no winner has a floor."""
    return [str(findings.floors.get(layer, "-"))] if findings.floors else []


def failures(findings: Findings) -> Iterator[Block]:
    rows = [
        (short_label(standing.layer), entry.method, cause(entry, findings.limits))
        for standing in findings.standings
        for entry in standing.entries.values()
        if not entry.ok
        and entry.status not in _MARKS
        and not (entry.status == UNCONFIRMED and standing.winner)
    ]
    if rows:
        yield Heading("Methods with no usable result")
        yield Grid(("layer", "method", "cause"), "<<<", rows)


def details(findings: Findings) -> Iterator[Block]:
    tiles = [
        row
        for standing in findings.standings
        for row in _tile_rows(standing, findings.limits, findings.target)
    ]
    if tiles:
        yield Heading("Winograd tiles")
        yield Grid(("layer", "tile", "us", "error (limit)", "status"), "<<>><", tiles)
    stages = [
        (
            short_label(standing.layer),
            method_text(best),
            digits(time_us(best)),
            digits(best.outcome.device_us),
            ", ".join(f"{stage} {digits(time)}" for stage, time in times.items()),
        )
        for standing in findings.standings
        for best in standing.ranking
        if (times := best.outcome.stage_times_us or best.trial.outcome.stage_times_us)
    ]
    if stages:
        yield Heading("Kernel by kernel, in us")
        yield Grid(("layer", "method", "clock", "device", "kernels, by their events"), "<<>><", stages)


def _some_names(layers: Sequence[Layer]) -> str:
    names = ", ".join(map(short_label, layers[:_LISTED]))
    return f"{names} and {len(layers) - _LISTED} more" if len(layers) > _LISTED else names


def _time_cell(standing: Standing, entry: Entry) -> str:
    if entry.outcome is None or entry.status not in (Status.OK, UNCONFIRMED):
        return _MARKS.get(entry.status, "x") + " "
    mark = "~" if not entry.ok else "=" if entry.method in standing.tied else " "
    if standing.winner and standing.winner.trial.method == entry.method:
        mark = "*"
    return "!" * entry.stale + digits(entry.outcome.time_us) + mark


def _tile_rows(standing: Standing, limits: Limits, target: Target) -> Iterator[tuple[str, ...]]:
    if "winograd" not in standing.entries:
        return
    tiled = [one for one in standing.finalists if "tile" in one.trial.params]
    label, limit = short_label(standing.layer), limits.error_limit(standing.layer.dtype)
    for tile in sorted({one.trial.params["tile"] for one in tiled} | set(standing.layer.tiles)):
        own = [one for one in tiled if one.trial.params["tile"] == tile]
        best = pick(own, limits, target) or min(own, key=time_us, default=None)
        if best is None:
            yield label, tile, "-", "-", UNMEASURED
        else:
            error = "-" if best.outcome.error is None else f"{best.outcome.error:.1e} ({limit:g})"
            yield label, tile, digits(best.outcome.time_us), error, judge(best, limits)
