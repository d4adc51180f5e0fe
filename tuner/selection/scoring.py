"""Scores how much time a way of choosing methods loses against the best measured method."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from tuner.kernels.core.layer import Layer
from tuner.selection.samples import LayerSamples

Chooser = Callable[[Layer], str | None]

_LISTED = 5


@dataclass(frozen=True)
class Loss:
    layer: Layer
    pick: str
    best: str
    slowdown: float


@dataclass(frozen=True)
class Score:
    name: str
    slowdown: float  # the geometric mean over the picks that can run; NaN if none can
    worst: float
    cannot_run: int  # picks with no usable result
    losses: Sequence[Loss]  # the largest first


def stand_ins(pick: str | None, methods: Sequence[str], *, generous: bool) -> list[str | None]:
    """If `generous`, direct and gemm may be implicit-gemm where that is faster, as indirect always may."""
    if pick == "indirect" and pick not in methods:
        return ["direct", "implicit-gemm"]
    return [pick, "implicit-gemm"] if generous and pick in ("direct", "gemm", "indirect") else [pick]


def score(name: str, picks: Sequence[str | None], samples: LayerSamples, *, generous: bool = False) -> Score:
    losses = []
    for layer, pick, row in zip(samples.layers, picks, samples.slowdowns.tolist(), strict=True):
        times = {
            method: time for method, time in zip(samples.methods, row, strict=True) if not math.isnan(time)
        }
        options = stand_ins(pick, samples.methods, generous=generous)
        if pick and (slowdowns := [times[option] for option in options if option in times]):
            losses.append(Loss(layer, pick, min(times, key=times.__getitem__), min(slowdowns)))
    if not losses:
        return Score(name, math.nan, math.nan, len(picks), [])
    losses.sort(key=lambda loss: -loss.slowdown)
    mean = geometric_mean(loss.slowdown for loss in losses)
    listed = [loss for loss in losses[:_LISTED] if loss.slowdown > 1]
    return Score(name, mean, losses[0].slowdown, len(picks) - len(losses), listed)
