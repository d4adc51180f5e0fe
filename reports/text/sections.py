"""The text and Markdown report of one device, as blocks."""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tuner.errors import Status
from tuner.kernels.core.conditions import joined
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.libraries import library_module
from tuner.kernels.core.limits import Limits, format_size
from tuner.kernels.core.space import format_params
from tuner.kernels.core.target import Target
from tuner.kernels.probes.peak_rates import BEATEN, PeakRates, describe
from tuner.reports.analysis.frames import network_frame, network_totals
from tuner.reports.text.blocks import Block, Grid, Heading
from tuner.reports.text.winners import (
    BY_DEVICE,
    flags,
    gain_text,
    gflops,
    noise_text,
    short_label,
    winner_text,
)
from tuner.reports.wording import cause, counted, digits, duration, method_text, ratio
from tuner.results.devices import DeviceResults
from tuner.results.layers import UNCONFIRMED, UNMEASURED, LayerResult, MethodResult
from tuner.results.lower_bounds import Share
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


def summary(results: DeviceResults) -> Iterator[Block]:
    target, found = results.target, results.by_layer
    won = [result for result in found if result.winner]
    yield Heading(results.label + (f", driver {target.driver}" if target.driver else ""), 1)
    trials = sum(entry.trials for result in found for entry in result.entries.values())
    headline = f"{len(won):,} of {counted(len(found), 'layer')} with a winner"
    if not target.imported:
        headline += f", from {counted(trials, 'trial')}"
    yield f"{headline}. {gain_text(won)}".rstrip()
    if won:
        wins = Counter(result.ranking[0].trial.method for result in won)
        ties = sum(bool(result.tied) for result in won)
        shares = ", ".join(f"{method} {count}" for method, count in wins.most_common())
        yield f"Wins: {shares}." + f" {ties:,} of them tied with another method." * bool(ties)
    if target.library:
        yield from library_module(target.library, "exports").summary(results)
    if results.peak_rates:
        yield bounds_text(results.peak_rates, results.lower_bounds)
    yield from caveats(results)


def bounds_text(peak_rates: PeakRates, shares: Mapping[Layer, Share]) -> str:
    text = f"Peak rates: {describe(peak_rates)}."
    if shares:
        median = statistics.median(share.of_bound for share in shares.values())
        bounds = Counter(share.bound for share in shares.values()).most_common()
        text += f" The median winner reaches {median:.0%} of the speed that they allow."
        text += f" Bound by: {', '.join(f'{bound} {count:,}' for bound, count in bounds)}."
    if beaten := sum(share.of_bound > BEATEN and share.bound != "memory" for share in shares.values()):
        text += (
            f" These rates are too low: {counted(beaten, 'winner')} beat them, so the machine was busy as"
            " they were measured. The next sweep or `tuner check --update` measures them again."
        )
    return text


def caveats(results: DeviceResults) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    found = results.by_layer
    if results.target.imported:
        yield "These times were imported, and are unchecked."
    else:
        yield f"Limits: {limits_text(results.limits, sorted({one.layer.dtype for one in found}))}."
    for name, own in joined(result.own for result in found if not results.target.library).items():
        whose = f"{name}, from {own.file}," if own.file else name
        more = f"; and {len(own.applies) - _LISTED} more" * (len(own.applies) > _LISTED)
        where = f"only where: {'; or '.join(own.applies[:_LISTED])}{more}" if own.applies else "nowhere"
        yield f"Beyond the measured layers, {whose} may be chosen {where}."
    if not any(result.winner for result in found):
        yield (
            "No method has a usable result; the causes are below. `tuner sweep` goes on where one stopped, "
            "`tuner devices` tests the device, and --fast-math, --max-error and --max-workspace set limits."
        )
    if stale := sum(result.stale for result in found):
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


def networks(results: DeviceResults) -> Iterator[Block]:
    by_layer = {result.layer: result for result in results.by_layer}
    totals, costliest, left_out = [], [], []
    for network in results.networks:
        name, frame = network.name, network_frame(network, by_layer)
        total = network_totals(network, frame)
        tuned, default, lost = total["time_us"], total["default_us"], total["without_winner"]
        times = [duration(time) if time else "-" for time in (tuned, default)]
        gain = ratio(default and default / tuned)
        totals.append((name, f"{total['layers']:,}", *times, gain, f"{lost + total['skipped']:,}"))
        if (own := total["device_us"]) and results.target.kind != "cpu":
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


def methods(results: DeviceResults) -> Iterator[Block]:
    on_device = any(one.winner and one.winner.outcome.device_us for one in results.by_layer)
    rows = [
        (
            short_label(one.layer),
            *(_time_cell(one, entry) for entry in one.entries.values()),
            ratio(one.margin),
            digits(gflops(one)),
            *[digits(one.winner.outcome.device_us if one.winner else None)] * on_device,
        )
        for one in results.by_layer
    ]
    used = {mark for row in rows for cell in row[1 : 1 + len(results.methods)] for mark in cell}
    yield Heading("Each method's best time, in us")
    titles = ("layer", *results.methods, "margin", "GFLOP/s", *["device us"] * on_device)
    yield Grid(titles, "<" + ">" * (len(titles) - 1), rows)
    key = "; ".join(f"{mark} {meaning}" for mark, meaning in _KEY.items() if mark in used)
    yield (
        f"Key: {key}. The margin is the next method's time over the winner's."
        + f" `device us` is the winner's time while the queue is never empty. {BY_DEVICE}" * on_device
    )


def winners(results: DeviceResults) -> Iterator[Block]:
    rows = []
    for result in results.by_layer:
        if (best := result.winner) and best.trial.params:
            layer = result.layer
            label = f"{short_label(layer)}: {layer.describe()}" if layer.name else layer.describe()
            error = f"{best.outcome.error:.1e} ({results.limits.error_limit(layer.dtype):g})"
            needs = format_size(best.trial.workspace_bytes)
            rows.append(
                (
                    label,
                    error,
                    needs,
                    *bound_cell(results, layer),
                    f"{best.trial.method}{flags(result)} {format_params(best.trial.params)}",
                )
            )
    if rows:
        yield Heading("Winners")
        share = ["of bound"] * bool(results.lower_bounds)
        titles = ("layer", "error (limit)", "workspace", *share, "method and parameters")
        yield Grid(titles, "<>>" + ">" * len(share) + "<", rows)


def bound_cell(results: DeviceResults, layer: Layer) -> list[str]:
    """None at all where no winner has a lower bound."""
    return [str(results.lower_bounds.get(layer, "-"))] if results.lower_bounds else []


def failures(results: DeviceResults) -> Iterator[Block]:
    rows = [
        (short_label(result.layer), entry.method, cause(entry, results.limits))
        for result in results.by_layer
        for entry in result.entries.values()
        if not entry.ok and entry.status not in _MARKS and not (entry.status == UNCONFIRMED and result.winner)
    ]
    if rows:
        yield Heading("Methods with no usable result")
        yield Grid(("layer", "method", "cause"), "<<<", rows)


def details(results: DeviceResults) -> Iterator[Block]:
    tiles = [row for result in results.by_layer for row in _tile_rows(result, results.limits, results.target)]
    if tiles:
        yield Heading("Winograd tiles")
        yield Grid(("layer", "tile", "us", "error (limit)", "status"), "<<>><", tiles)
    stages = [
        (
            short_label(result.layer),
            method_text(best),
            digits(time_us(best)),
            digits(best.outcome.device_us),
            ", ".join(f"{stage} {digits(time)}" for stage, time in times.items()),
        )
        for result in results.by_layer
        for best in result.ranking
        if (times := best.outcome.stage_times_us or best.trial.outcome.stage_times_us)
    ]
    if stages:
        yield Heading("Kernel by kernel, in us")
        yield Grid(("layer", "method", "clock", "device", "kernels, by their events"), "<<>><", stages)


def _some_names(layers: Sequence[Layer]) -> str:
    names = ", ".join(map(short_label, layers[:_LISTED]))
    return f"{names} and {len(layers) - _LISTED} more" if len(layers) > _LISTED else names


def _time_cell(result: LayerResult, entry: MethodResult) -> str:
    if entry.outcome is None or entry.status not in (Status.OK, UNCONFIRMED):
        return _MARKS.get(entry.status, "x") + " "
    mark = "~" if not entry.ok else "=" if entry.method in result.tied else " "
    if result.winner and result.winner.trial.method == entry.method:
        mark = "*"
    return "!" * entry.stale + digits(entry.outcome.time_us) + mark


def _tile_rows(result: LayerResult, limits: Limits, target: Target) -> Iterator[tuple[str, ...]]:
    if "winograd" not in result.entries or not target.runs_ours:
        return
    tiled = [one for one in result.finalists if "tile" in one.trial.params]
    label, limit = short_label(result.layer), limits.error_limit(result.layer.dtype)
    for tile in sorted({one.trial.params["tile"] for one in tiled} | set(result.layer.tiles)):
        own = [one for one in tiled if one.trial.params["tile"] == tile]
        best = pick(own, limits, target) or min(own, key=time_us, default=None)
        if best is None:
            yield label, tile, "-", "-", UNMEASURED
        else:
            error = "-" if best.outcome.error is None else f"{best.outcome.error:.1e} ({limit:g})"
            yield label, tile, digits(best.outcome.time_us), error, judge(best, limits)
