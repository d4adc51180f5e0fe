"""Words what `tuner check` and `tuner compare` print."""

import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from tuner.db.records import Finalist
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.space import format_params
from tuner.reports.analysis.changes import Change, Comparison, Verdict
from tuner.reports.analysis.frames import adds_up, problem_data
from tuner.reports.analysis.names import Labeller, labeller, short_label
from tuner.reports.output import json_text
from tuner.reports.text.blocks import WIDTH, Block, Grid, as_markdown, as_text
from tuner.reports.text.winners import noun_of
from tuner.reports.wording import counted, digits, duration, method_text, slowdown
from tuner.results.picking import time_us

FORMATS = ("text", "markdown", "json")
JSON_VERSION = 1


@dataclass(frozen=True)
class Total:
    """A total covers the layers or steps that both sides have a time for."""

    name: str
    layers: int
    before_us: float
    after_us: float


def render(comparison: Comparison, format_: str, width: int = WIDTH) -> str:
    if format_ == "json":
        return json_text(_document(comparison))
    if format_ == "markdown":
        return as_markdown(_blocks(comparison, short_label))
    return as_text(_blocks(comparison, labeller([one.problem for one in comparison.changes])), width)


def _totals(comparison: Comparison) -> Iterator[Total]:
    """Totals every distinct layer once, and every step, and then each network with every use of its own."""
    times_us = {
        one.problem: (time_us(one.before), time_us(one.after))
        for one in comparison.changes
        if one.before and one.after and adds_up(one.problem)
    }
    groups = [
        (f"each {noun} once", [(one, 1) for one in times_us if noun_of([one]) == noun])
        for noun in ("layer", "step")
    ]
    groups += [
        (network.name, [(one, one.count) for one in network.problems]) for network in comparison.networks
    ]
    for name, members in groups:
        if uses := [(times_us[one], count) for one, count in members if one in times_us]:
            before_us, after_us = (sum(pair[side] * count for pair, count in uses) for side in (0, 1))
            yield Total(name, sum(count for _, count in uses), before_us, after_us)


def _blocks(comparison: Comparison, label: Labeller) -> Iterator[Block]:
    first, second = comparison.columns
    changes, noun = comparison.changes, noun_of(one.problem for one in comparison.changes)
    yield _conclusion(comparison, noun)
    yield from (f"{name}: {side}" for name, side in zip(comparison.columns, comparison.sides, strict=True))

    def cells(before_us: float, after_us: float) -> tuple[str, ...]:
        return duration(before_us), duration(after_us), slowdown(after_us / before_us)

    if models := [(one.name, *cells(one.before_us, one.after_us)) for one in comparison.models]:
        yield Grid(("model, timed whole", first, second, "change"), "<>>>", models)
    if rows := [
        (one.name, f"{one.layers:,}", *cells(one.before_us, one.after_us)) for one in _totals(comparison)
    ]:
        yield Grid(("total", f"{noun}s", first, second, "change"), "<>>>>", rows)
    order = list(Verdict)
    worst_first = sorted(changes, key=lambda one: (order.index(one.verdict), -(one.ratio or 0.0)))
    titles = (noun, "method", f"{first} us", f"{second} us", "change", "spreads", "on device", "verdict")
    yield Grid(titles, "<<>>>>><", [_row(one, label) for one in worst_first])
    causes = [
        (label(one.problem), broken.method, broken.cause) for one in changes for broken in one.breakages
    ]
    if causes:
        yield Grid((noun, "no longer usable", "cause"), "<<<", causes)
    overtaken = [
        (
            label(one.problem),
            digits(time_us(best)),
            f"{best.trial.method} {format_params(best.trial.params)}",
        )
        for one in changes
        if (best := one.overtaker)
    ]
    if overtaken:
        yield Grid((noun, "us", "now the best"), "<><", overtaken)
    yield from comparison.notes


def _conclusion(comparison: Comparison, noun: str) -> str:
    changes, limit = comparison.changes, comparison.max_slowdown
    verdicts = Counter(one.verdict for one in changes)
    words = {verdict: str(verdict) for verdict in Verdict} | {Verdict.SAME: "the same within noise"}
    words[Verdict.SLOWER] += f" ({sum(one.too_slow for one in changes):,} past {100 * limit:g}%)"
    counts = ", ".join(f"{verdicts[verdict]:,} {words[verdict]}" for verdict in Verdict if verdicts[verdict])
    failed = any(one.breakages or one.too_slow for one in changes)
    result = "Passed" if comparison.passed else "FAILED" if failed else "INCONCLUSIVE"
    text = f"{result}. {counted(len(changes), noun)}: {counts}."
    if overtaken := sum(one.overtaker is not None for one in changes):
        text += f" No longer best: {overtaken:,}."
    if ratios := [one.ratio for one in changes if one.ratio]:
        text += f" Change in time: {slowdown(statistics.geometric_mean(ratios))} (geometric mean)."
    if verdicts[Verdict.INCONCLUSIVE]:
        text += (
            f" A {noun} is inconclusive when the spread of either side could hide a slowdown of"
            f" {100 * limit:g}%. Measure on a quiet machine, or allow more with --max-slowdown."
        )
    return text


def _row(change: Change, label: Labeller) -> tuple[str, ...]:
    sides = change.before, change.after
    methods = " -> ".join(dict.fromkeys(method_text(side) for side in sides if side))
    times = (digits(time_us(side) if side else None) for side in sides)
    verdict = (
        change.verdict
        + ", past the limit" * change.too_slow
        + ", no longer best" * (change.overtaker is not None)
    )
    return (
        label(change.problem),
        methods,
        *times,
        slowdown(change.ratio),
        " / ".join(f"{(side.outcome.spread_us or 0) / time_us(side):.0%}" if side else "-" for side in sides),
        slowdown(change.device_ratio),
        verdict,
    )


def _document(comparison: Comparison) -> dict[str, Any]:
    return {
        "format": "tuner-comparison",
        "version": JSON_VERSION,
        "passed": comparison.passed,
        "max_slowdown": comparison.max_slowdown,
        "before": comparison.sides[0],
        "after": comparison.sides[1],
        "notes": list(comparison.notes),
        "totals": [asdict(total) for total in _totals(comparison)],
        "models": [one._asdict() for one in comparison.models],
        "layers": [_change(one) for one in comparison.changes if isinstance(one.problem, Layer)],
        "steps": [_change(one) for one in comparison.changes if not isinstance(one.problem, Layer)],
    }


def _change(change: Change) -> dict[str, Any]:
    return {
        **problem_data(change.problem, name=change.problem.name),
        "verdict": change.verdict,
        "passed": change.passed,
        "ratio": change.ratio,
        "before": _result(change.before),
        "after": _result(change.after),
        "new_best": _result(change.overtaker),
        "broken": [asdict(broken) for broken in change.breakages],
    }


def _result(finalist: Finalist | None) -> dict[str, Any] | None:
    if finalist is None:
        return None
    trial, outcome = finalist.trial, finalist.outcome
    figures = {"time_us": outcome.time_us, "spread_us": outcome.spread_us, "device_us": outcome.device_us}
    return {"method": trial.method, "params": dict(trial.params), **figures}
