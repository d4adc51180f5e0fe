"""The layers on which ACL's rules pick a method that did not win."""

from dataclasses import dataclass

from tuner.results.devices import DeviceResults
from tuner.results.layers import LayerResult
from tuner.selection.acl import RULES, acl_pick
from tuner.selection.scoring import stand_ins


@dataclass(frozen=True)
class Disagreement:
    pick: str
    slowdown: float | None  # None where the pick has no usable result


def disagreements(results: DeviceResults, result: LayerResult) -> dict[str, Disagreement]:
    """By rule. As in the scores, a pick stands for the better of itself and implicit-gemm; a tie agrees."""
    if result.winner is None:
        return {}
    found, leaders = {}, {result.winner.trial.method, *result.tied}
    for rule in RULES:
        pick = acl_pick(result.layer, rule, results.target.name, results.limits.fast_math)
        options = stand_ins(pick, results.methods, generous=True)
        if leaders.isdisjoint(options):
            slowdowns = (slowdown for method, slowdown in result.slowdowns.items() if method in options)
            found[rule] = Disagreement(pick, min(slowdowns, default=None))
    return found
