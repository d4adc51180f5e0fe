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
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import METHOD_NAMES, applies
from tuner.reports.analysis.names import Labeller, labeller
from tuner.reports.text.blocks import Block, Commands, Grid, as_text, terminal_width
from tuner.reports.wording import cause, counted, digits, method_text, ratio
from tuner.results.layers import UNMEASURED, LayerResult, layer_results

BY_DEVICE = "Where the clock cannot tell two results apart, that time decides."


def stored_results(
    store: Store, target: Target, layers: Iterable[Layer], limits: Limits
) -> list[LayerResult]:
    """Returns a result for each distinct layer, in the given order and under the given names."""
    stored = {one.layer: one for one in store.evidence(target)}
    layers = distinct(layers)
    evidence = [replace(stored.get(layer) or Evidence(layer, target), layer=layer) for layer in layers]
    found = {result.layer: result for result in layer_results(evidence, target, limits)}
    return [found[layer] for layer in layers]


def format_winners(
    found: Sequence[LayerResult],
    limits: Limits,
    methods: Collection[str] = METHOD_NAMES,
    library: str = "",
    retime: str = "tuner check --update",
) -> str:
    """Returns what a sweep prints last, with no line end. The command `retime` times its winners again."""
    rows, causes, labels = [], [], labeller([result.layer for result in found])
    for result in found:
        label = labels(result.layer)
        if result.winner:
            times = digits(result.best_us), digits(result.default_us), ratio(result.gain)
            outcomes = result.winner.outcome, result.default
            on_device = (digits(outcome.device_us if outcome else None) for outcome in outcomes)
            rows.append((label, winner_text(result), *times, digits(gflops(result)), *on_device))
        else:
            causes.append((label, why_no_winner(result, limits, () if library else methods)))
    blocks: list[Block] = []
    if rows:
        titles = ("layer", "winner", "us", "default us", "gain", "GFLOP/s", "device us", "default device us")
        blocks.append(Grid(titles, "<<>>>>>>", rows))
    if causes:
        blocks.append(Grid(("layer with no winner", "cause"), "<<", causes))
    asked = () if library else methods
    if own := [row for result in found for row in _beaten_own(result, limits, asked, labels)]:
        blocks.append(Grid(("layer", "your method", "why it is not the winner"), "<<<", own))
    blocks.append(f"{len(rows):,} of {counted(len(found), 'layer')} with a winner. {gain_text(found)}")
    if noisy := sum(result.noisy for result in found):
        text = "the times varied so much that another finalist may be faster than the winner."
        blocks.append(f"Noisy: on {counted(noisy, 'layer')}, {text}")
        blocks.append(Commands([(retime, "time them again, while the machine is quiet")]))
    return as_text(blocks, terminal_width()).rstrip()


def _beaten_own(
    result: LayerResult, limits: Limits, methods: Collection[str], label: Labeller
) -> Iterator[tuple[str, str, str]]:
    """Yields the user's methods among those that were asked for, where another method won."""
    for name, entry in result.entries.items():
        if result.winner and name in methods and name not in (*METHOD_NAMES, result.winner.trial.method):
            slower = f"{ratio(result.slowdowns.get(name))} the winner's time"
            yield label(result.layer), name, slower if entry.ok else cause(entry, limits)


def winner_text(result: LayerResult) -> str:
    if result.winner is None:
        return "none"
    return method_text(result.winner) + flags(result)


def flags(result: LayerResult) -> str:
    return " (tied)" * bool(result.tied) + " (noisy)" * result.noisy + " (stale)" * result.stale


def gflops(result: LayerResult) -> float | None:
    return result.best_us and result.layer.operations / result.best_us / 1e3


def gain_text(found: Sequence[LayerResult]) -> str:
    gains = [result.gain for result in found if result.gain]
    if not gains:
        return ""
    mean, most = ratio(statistics.geometric_mean(gains)), ratio(max(gains))
    return f"Gain over the defaults: {mean} (geometric mean of {len(gains):,}), at most {most}."


def why_no_winner(result: LayerResult, limits: Limits, methods: Collection[str] = METHOD_NAMES) -> str:
    """Refusals are the cause only if none of the `methods` that were asked for applies."""
    entries = result.entries.values()
    tried = [entry for entry in entries if entry.status not in (Status.NOT_APPLICABLE, UNMEASURED)]
    refused = [
        entry for entry in entries if entry.outcome and not any(applies(result.layer, m) for m in methods)
    ]
    by_cause = defaultdict(list)
    for entry in tried or refused:
        by_cause[cause(entry, limits)].append(entry.method)
    return "; ".join(f"{', '.join(names)}: {why}" for why, names in by_cause.items()) or UNMEASURED
