"""Words the winners of a sweep and their gain over the defaults."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from tuner.db.queries import Evidence
from tuner.db.store import Store
from tuner.errors import Status
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.network import distinct
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.problem import Problem, layer_of
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import METHOD_NAMES, applies
from tuner.reports.analysis.names import Labeller, labeller
from tuner.reports.text.blocks import Block, Commands, Grid, as_text, terminal_width
from tuner.reports.wording import cause, counted, digits, method_text, ratio
from tuner.results.layers import UNMEASURED, Result, layer_results, step_results
from tuner.results.picking import TIE

BY_DEVICE = "Where the clock cannot tell two results apart, that time decides."
_BRACKETS = "Brackets hold the device times, in us, of a ratio that is not that of the clock times."


def stored_results(store: Store, target: Target, problems: Iterable[Problem], limits: Limits) -> list[Result]:
    """Returns a result for each distinct problem, in the given order and under the given names."""
    stored = {one.problem: one for one in store.evidence(target)}
    problems = distinct(problems)
    evidence = [replace(stored.get(one) or Evidence(one, target), problem=one) for one in problems]
    results: list[Result] = [
        *layer_results(evidence, target, limits),
        *step_results(evidence, target, limits),
    ]
    found = {result.problem: result for result in results}
    return [found[problem] for problem in problems]


def noun_of(problems: Iterable[Problem]) -> str:
    """Returns what to call them. Where there are steps, a layer counts as one."""
    return "layer" if all(isinstance(one, Layer) for one in problems) else "step"


def format_winners(
    found: Sequence[Result],
    limits: Limits,
    methods: Collection[str] = METHOD_NAMES,
    library: str = "",
    retime: str = "tuner check --update",
) -> str:
    """Returns what a sweep prints last, with no line end. The command `retime` times its winners again."""
    rows, causes, labels = [], [], labeller([result.problem for result in found])
    noun = noun_of(result.problem for result in found)
    for result in found:
        label = labels(result.problem)
        if result.winner:
            gain = ratio(result.gain) + device_times(result, result.default)
            times = digits(result.best_us), digits(result.default_us), gain
            outcomes = result.winner.outcome, result.default
            on_device = (digits(outcome.device_us if outcome else None) for outcome in outcomes)
            rows.append((label, winner_text(result), *times, digits(gflops(result)), *on_device))
        else:
            causes.append((label, why_no_winner(result, limits, () if library else methods)))
    blocks: list[Block] = []
    if rows:
        titles = (noun, "winner", "us", "default us", "gain", "GFLOP/s", "device us", "default device us")
        blocks.append(Grid(titles, "<<>>>>>>", rows))
        blocks += bracket_notes(row[titles.index("gain")] for row in rows)
    if causes:
        blocks.append(Grid((f"{noun} with no winner", "cause"), "<<", causes))
    asked = () if library else methods
    if own := [row for result in found for row in _beaten_own(result, limits, asked, labels)]:
        blocks.append(Grid((noun, "your method", "why it is not the winner"), "<<<", own))
    blocks.append(f"{len(rows):,} of {counted(len(found), noun)} with a winner. {gain_text(found)}")
    if noisy := sum(result.noisy for result in found):
        text = "the times varied so much that another finalist may be faster than the winner."
        blocks.append(f"Noisy: on {counted(noisy, noun)}, {text}")
        blocks.append(Commands([(retime, "time them again, while the machine is quiet")]))
    return as_text(blocks, terminal_width()).rstrip()


def _beaten_own(
    result: Result, limits: Limits, methods: Collection[str], label: Labeller
) -> Iterator[tuple[str, str, str]]:
    """Yields the user's methods among those that were asked for, where another method won."""
    for name, entry in result.entries.items():
        if result.winner and name in methods and name not in (*METHOD_NAMES, result.winner.trial.method):
            slower = f"{ratio(result.slowdowns.get(name))} the winner's time"
            yield label(result.problem), name, slower if entry.ok else cause(entry, limits)


def winner_text(result: Result) -> str:
    if result.winner is None:
        return "none"
    return method_text(result.winner) + flags(result)


def flags(result: Result) -> str:
    return " (tied)" * bool(result.tied) + " (noisy)" * result.noisy + " (stale)" * result.stale


def device_times(result: Result, outcome: Outcome | None) -> str:
    """Returns its device time and the winner's, in brackets, if those count and the clock's would mislead."""
    if not (result.order and result.best_us and outcome and outcome.time_us):
        return ""
    own_us, best_us = result.order.compared_us(outcome)
    apart = own_us / best_us / (outcome.time_us / result.best_us)
    return f" ({digits(own_us)}/{digits(best_us)})" * (max(apart, 1 / apart) > TIE)


def bracket_notes(ratios: Iterable[str]) -> list[str]:
    return [_BRACKETS] * any("(" in text for text in ratios)


def gflops(result: Result) -> float | None:
    return result.best_us and result.problem.operations / result.best_us / 1e3


def gain_text(found: Sequence[Result]) -> str:
    gains = [result.gain for result in found if result.gain]
    if not gains:
        return ""
    mean, most = ratio(statistics.geometric_mean(gains)), ratio(max(gains))
    return f"Gain over the defaults: {mean} (geometric mean of {len(gains):,}), at most {most}."


def why_no_winner(result: Result, limits: Limits, methods: Collection[str] = METHOD_NAMES) -> str:
    """Refusals are the cause only if none of the `methods` that were asked for applies."""
    entries, layer = result.entries.values(), layer_of(result.problem)
    tried = [entry for entry in entries if entry.status not in (Status.NOT_APPLICABLE, UNMEASURED)]
    refused = [
        entry for entry in entries if entry.outcome and not any(layer and applies(layer, m) for m in methods)
    ]
    by_cause = defaultdict(list)
    for entry in tried or refused:
        by_cause[cause(entry, limits)].append(entry.method)
    return "; ".join(f"{', '.join(names)}: {why}" for why, names in by_cause.items()) or UNMEASURED
