"""Which search gets the next trial."""

import math
from collections.abc import Iterable

from tuner.sweep.contest import Contest, Entrant

_HOPELESS = 0.01  # chance of winning
_BUILD_S = 0.4  # about what a build takes on a desktop
_IN_FLIGHT = 4  # a search learns nothing from trials that are still being built


def chance(entrant_us: float, layer_us: float, trials: int) -> float:
    """That a method ends up the layer's best. Tuning closes less of a gap the longer it has gone on."""
    if math.isinf(entrant_us):
        return 1.0 if math.isinf(layer_us) else 0.3 / (1 + trials) ** 2
    reach = 0.9 / (1 + trials) ** 0.4
    return math.exp(-((math.log(entrant_us / layer_us) / reach) ** 2))


def likely_gain(trials: int, since_gain: int) -> float:
    """The share of its time that a search's next trial may save."""
    return float((trials + 3) ** -1.5 / (1 + since_gain / 20))


def next_entrant(contests: Iterable[Contest], cap: float, *, timed: bool, jobs: int) -> Entrant | None:
    """Without a time budget, all searches advance together. With one, the most time won per second spent."""
    best: tuple[tuple[float, ...], Entrant] | None = None
    for contest in contests:
        layer_us = contest.best_us
        for entrant in contest.entrants:
            if entrant.closed or entrant.count >= cap:
                continue
            rank: tuple[float, ...] = (-entrant.count,)
            if timed:
                done = len(entrant.trials)
                odds = chance(entrant.best_us, layer_us, done)
                # With a cap too, the user has asked for that many trials if there is time.
                if odds < _HOPELESS and math.isinf(cap):
                    continue
                gain = odds * likely_gain(entrant.count, done - entrant.trials_at_last_gain)
                cost_s = _BUILD_S / jobs + entrant.spent_s / (done + 1)
                stake_us = contest.layer.count * (1.0 if math.isinf(layer_us) else layer_us)
                rank = (stake_us * gain / cost_s / (1 + max(0, entrant.in_flight - _IN_FLIGHT)),)
            if best is None or rank > best[0]:
                best = rank, entrant
    return best[1] if best else None
