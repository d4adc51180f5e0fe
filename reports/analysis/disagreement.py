"""The layers on which ACL's rules pick a method that did not win."""

from dataclasses import dataclass

from tuner.results.devices import Findings
from tuner.results.layers import Standing
from tuner.selection.acl import RULES, reference_method
from tuner.selection.scoring import stand_ins


@dataclass(frozen=True)
class Disagreement:
    pick: str
    slowdown: float | None  # None where the pick has no usable result


def disagreements(findings: Findings, standing: Standing) -> dict[str, Disagreement]:
    """By rule. As in the scores, a pick stands for the better of itself and implicit-gemm; a tie agrees."""
    if standing.winner is None:
        return {}
    found, leaders = {}, {standing.winner.trial.method, *standing.tied}
    for rule in RULES:
        pick = reference_method(standing.layer, rule, findings.target.name, findings.limits.fast_math)
        options = stand_ins(pick, findings.methods, generous=True)
        if leaders.isdisjoint(options):
            slowdowns = (slowdown for method, slowdown in standing.slowdowns.items() if method in options)
            found[rule] = Disagreement(pick, min(slowdowns, default=None))
    return found
