"""How much time a way of choosing methods loses against the best measured method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.kernels.core.layer import Layer
from tuner.selection.samples import Samples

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
    slowdown: float  # geometric mean
    worst: float
    cannot_run: int  # picks with no usable result, each scored as the best method
    losses: Sequence[Loss]  # the largest first


def stand_ins(pick: str | None, methods: Sequence[str], *, generous: bool) -> list[str | None]:
    """If `generous`, direct and gemm may be implicit-gemm where that is faster, as indirect always may."""
    if pick == "indirect" and pick not in methods:
        return ["direct", "implicit-gemm"]
    return [pick, "implicit-gemm"] if generous and pick in ("direct", "gemm", "indirect") else [pick]


def score(name: str, picks: Sequence[str | None], samples: Samples, *, generous: bool = False) -> Score:
    losses, cannot_run = [], 0
    for layer, pick, row in zip(samples.layers, picks, samples.slowdowns.tolist(), strict=True):
        times = {
            method: time for method, time in zip(samples.methods, row, strict=True) if not np.isnan(time)
        }
        options = stand_ins(pick, samples.methods, generous=generous)
        slowdown = min((times[option] for option in options if option in times), default=None)
        cannot_run += slowdown is None
        losses.append(Loss(layer, pick or "none", min(times, key=times.__getitem__), slowdown or 1.0))
    losses.sort(key=lambda loss: -loss.slowdown)
    mean = float(np.exp(np.mean(np.log([loss.slowdown for loss in losses]))))
    listed = [loss for loss in losses[:_LISTED] if loss.slowdown > 1]
    return Score(name, mean, losses[0].slowdown, cannot_run, listed)
