"""The winners of a sweep and their gain over the defaults."""

import statistics
from collections.abc import Iterable, Sequence

from tuner.db.records import Finalist
from tuner.db.standings import UNMEASURED, Entry, Standing, standings
from tuner.db.store import Store
from tuner.kernels.layer import Layer
from tuner.kernels.limits import PEAK_FACTOR, Limits, format_size
from tuner.kernels.network import distinct
from tuner.kernels.outcome import Status
from tuner.kernels.target import Target
from tuner.reports.columns import Block, Grid, as_text, counted, digits, ratio


def format_winners(store: Store, target: Target, layers: Iterable[Layer], limits: Limits) -> str:
    """What a sweep prints last, with no line end."""
    layers = distinct(layers)
    wanted = set(layers)
    evidence = (one for one in store.evidence(target) if one.layer in wanted)
    found = {standing.layer: standing for standing in standings(evidence, target, limits)}
    rows, causes = [], []
    for layer in layers:
        standing = found.get(layer)
        if standing and standing.winner:
            times = digits(standing.best_us), digits(standing.default_us), ratio(standing.gain)
            rows.append((short_label(layer), winner_text(standing), *times, digits(gflops(standing))))
        else:
            causes.append((short_label(layer), why_no_winner(standing, limits)))
    blocks: list[Block] = []
    if rows:
        blocks.append(Grid(("layer", "winner", "us", "default us", "gain", "GFLOP/s"), "<<>>>>", rows))
    if causes:
        blocks.append(Grid(("layer with no winner", "cause"), "<<", causes))
    blocks.append(
        f"{len(rows):,} of {counted(len(layers), 'layer')} with a winner. {gain_text(list(found.values()))}"
    )
    return as_text(blocks).rstrip()


def short_label(layer: Layer) -> str:
    """The first of a merged layer's names, or else its shape. Other types and layouts share names."""
    first, *others = layer.label.split(" | ")
    variant = [word for word in (layer.dtype, layer.layout) if layer.name and word not in ("f32", "nhwc")]
    return " ".join([first, *[f"(+{len(others)})"] * bool(others), *variant])


def method_text(finalist: Finalist) -> str:
    return f"{finalist.trial.method} {finalist.trial.params.get('tile', '')}".rstrip()


def winner_text(standing: Standing) -> str:
    if standing.winner is None:
        return "none"
    return method_text(standing.winner) + flags(standing)


def flags(standing: Standing) -> str:
    return " (tied)" * bool(standing.tied) + " (stale)" * standing.stale


def gflops(standing: Standing) -> float | None:
    return standing.best_us and standing.layer.operations / standing.best_us / 1e3


def gain_text(found: Sequence[Standing]) -> str:
    gains = [standing.gain for standing in found if standing.gain]
    if not gains:
        return ""
    mean, most = ratio(statistics.geometric_mean(gains)), ratio(max(gains))
    return f"Gain over the defaults: {mean} (geometric mean of {len(gains):,}), at most {most}."


def why_no_winner(standing: Standing | None, limits: Limits) -> str:
    entries = standing.entries.values() if standing else ()
    tried = [entry for entry in entries if entry.status not in (Status.NOT_APPLICABLE, UNMEASURED)]
    refused = [entry for entry in entries if entry.outcome]
    return "; ".join(f"{entry.method}: {cause(entry, limits)}" for entry in tried or refused) or UNMEASURED


def cause(entry: Entry, limits: Limits) -> str:
    """Why a method has no usable result, with any figure beside its limit."""
    if entry.trial is None or entry.outcome is None:
        return entry.status
    if entry.status == Status.INACCURATE:
        limit, error = limits.error_limit(entry.trial.layer.dtype), entry.outcome.error or 0.0
        if error <= limit and entry.outcome.peak_error:
            peak = entry.outcome.peak_error
            return f"inaccurate, one element off by {peak:.1e} (limit {PEAK_FACTOR * limit:g})"
        return f"inaccurate, error {error:.1e} (limit {limit:g})"
    if entry.status == Status.OVER_WORKSPACE and not limits.has_room(entry.trial.workspace_bytes):
        needed, room = format_size(entry.trial.workspace_bytes), format_size(limits.max_workspace or 0)
        return f"over-workspace, needs {needed} (limit {room})"
    first_line = entry.outcome.message.strip().partition("\n")[0][:200]
    return f"{entry.status}, {first_line}" if first_line else entry.status
