"""Says how the methods stand on each layer and each step of one device, under given limits."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from tuner.db.freshness import is_current
from tuner.db.queries import Evidence
from tuner.db.records import Finalist, Trial
from tuner.errors import Status
from tuner.kernels.choosing.conditions import OwnMethods, joined
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.problem import Problem, StepProblem, layer_of
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import METHOD_NAMES, may_choose
from tuner.kernels.problems.plans import methods_of
from tuner.results.picking import TIE, Order, judge, pick, time_us

UNCONFIRMED = "unconfirmed"  # passed its screening, but the sweep stopped before the final round
UNMEASURED = "unmeasured"


@dataclass(frozen=True)
class MethodResult:
    """Holds a method's best result on a layer, or the one that best tells why it has none."""

    method: str
    status: str  # a Status, UNCONFIRMED or UNMEASURED
    trials: int = 0
    trial: Trial | None = None
    outcome: Outcome | None = None
    stale: bool = False

    @property
    def ok(self) -> bool:
        return self.status == Status.OK


@dataclass(frozen=True)
class Result:
    problem: Problem
    entries: dict[str, MethodResult]
    ranking: tuple[Finalist, ...]  # each working method's best: the winner, then the fastest first
    order: Order | None  # None with no winner
    default: Outcome | None  # of what an untuned lookup would take
    finalists: tuple[Finalist, ...]
    driver: str  # that they were measured under
    own: OwnMethods  # the device's methods that are not ours

    @property
    def winner(self) -> Finalist | None:
        return self.ranking[0] if self.ranking else None

    @property
    def best_us(self) -> float | None:
        return time_us(self.ranking[0]) if self.ranking else None

    @property
    def spent_us(self) -> float:
        """Returns the winner's time over all the problem's uses, or 0 with no winner."""
        return self.problem.count * (self.best_us or 0.0)

    @property
    def default_us(self) -> float | None:
        return self.default.time_us if self.default else None

    @property
    def slowdowns(self) -> dict[str, float]:
        """Maps each working method to its slowdown against the winner, which has 1."""
        return {one.trial.method: self.slowdown(one.outcome) for one in self.ranking}

    def slowdown(self, outcome: Outcome) -> float:
        """Goes by the order that picked the winner, so a result that lost a tie is no faster than it."""
        return max(1.0, self.order.slowdown(outcome)) if self.order else 1.0

    @property
    def tied(self) -> tuple[str, ...]:
        """Lists the other methods that are as fast as the winner."""
        return tuple(one.trial.method for one in self.ranking[1:] if self.slowdown(one.outcome) <= TIE)

    @property
    def noisy(self) -> bool:
        """Tells whether noise leaves it open which finalist is the fastest."""
        return self.order is not None and self.order.open

    @property
    def stale(self) -> bool:
        return bool(self.ranking) and self.entries[self.ranking[0].trial.method].stale

    @property
    def margin(self) -> float | None:
        """Returns the next method's time over the winner's."""
        return self.slowdown(self.ranking[1].outcome) if len(self.ranking) > 1 else None

    @property
    def runner_up(self) -> MethodResult | None:
        """Returns the next method's result, or else the fastest of those that were only screened."""
        if len(self.ranking) > 1:
            return self.entries[self.ranking[1].trial.method]
        screened = (one for one in self.entries.values() if self.ranking and one.status == UNCONFIRMED)
        return min(screened, key=lambda one: self.slowdown(one.outcome) if one.outcome else 0, default=None)

    @property
    def gain(self) -> float | None:
        return self.order.slowdown(self.default) if self.order and self.default else None


class LayerResult(Result):
    @property
    def layer(self) -> Layer:
        assert isinstance(self.problem, Layer)
        return self.problem


class StepResult(Result):
    @property
    def step(self) -> StepProblem:
        assert isinstance(self.problem, StepProblem)
        return self.problem


_R = TypeVar("_R", bound=Result)


def layer_results(
    evidence: Iterable[Evidence], target: Target, limits: Limits, methods: Collection[str] = ()
) -> list[LayerResult]:
    """The order depends on the layers alone. Entries are for `methods`, or else all those tried."""
    evidence = list(evidence)
    own = joined(one.own for one in evidence)
    layers = {one.problem: one for one in evidence if isinstance(one.problem, Layer)}
    chosen = in_order(methods or _tried(layers.values()))
    ordered = (replace(layers[layer], own=own) for layer in sorted(layers, key=layer_order))
    return [_result(LayerResult, one, target, limits, chosen) for one in ordered]


def step_results(
    evidence: Iterable[Evidence], target: Target, limits: Limits, methods: Collection[str] = ()
) -> list[StepResult]:
    """They are in the order of their keys. `methods` do not concern a step that is no convolution."""
    steps = {one.problem: one for one in evidence if isinstance(one.problem, StepProblem)}
    own = joined(one.own for one in steps.values())
    chosen = in_order(methods or _tried(one for step, one in steps.items() if step.layer))
    return [
        _result(
            StepResult, replace(steps[step], own=own), target, limits, chosen if step.layer else [step.kind]
        )
        for step in sorted(steps, key=lambda step: step.key)
    ]


def _tried(evidence: Iterable[Evidence]) -> set[str]:
    return {
        name for one in evidence for name in (*one.trial_counts, *(f.trial.method for f in one.finalists))
    }


def in_order(methods: Iterable[str]) -> list[str]:
    """Puts ours in their usual order, then the user's."""
    given = set(methods)
    return [method for method in METHOD_NAMES if method in given] + sorted(given - set(METHOD_NAMES))


def layer_order(layer: Layer) -> tuple[object, ...]:
    return layer.dtype, layer.layout, *(layer.to_columns() | {"activation": layer.activation or ""}).values()


def _result(cls: type[_R], evidence: Evidence, target: Target, limits: Limits, methods: list[str]) -> _R:
    finalists = [one for one in evidence.finalists if one.trial.method in methods]
    order = Order.of(finalists, limits, target)
    best = {order.winner.trial.method: order.winner} if order else {}
    for method in methods:
        if method not in best and (
            own := pick([f for f in finalists if f.trial.method == method], limits, target)
        ):
            best[method] = own
    ranking = list(best.values())
    if order:
        ranking[1:] = sorted(ranking[1:], key=lambda one: order.slowdown(one.outcome))
    return cls(
        problem=evidence.problem,
        entries={method: _entry(evidence, method, best.get(method), target, limits) for method in methods},
        ranking=tuple(ranking),
        order=order,
        default=_default(evidence, order.winner, target, limits, methods) if order else None,
        finalists=tuple(finalists),
        driver=evidence.target.driver,
        own=evidence.own,
    )


def _entry(
    evidence: Evidence, method: str, best: Finalist | None, target: Target, limits: Limits
) -> MethodResult:
    layer = layer_of(evidence.problem)
    own = (one for one in evidence.finalists if one.trial.method == method)
    shown = best or min(own, key=lambda one: _shortfall(one, limits), default=None)
    if best is None and method in evidence.nearest_misses:
        trial = evidence.nearest_misses[method]
        shown = Finalist(trial, trial.outcome)
    if shown is None:
        offered = not layer or may_choose(layer, method, evidence.own)
        return MethodResult(method, UNMEASURED if offered else Status.NOT_APPLICABLE)

    status: str = judge(shown, limits)
    if status == Status.OK and best is None:
        status = UNCONFIRMED
    trials = evidence.trial_counts.get(method, 0)
    if status == Status.NOT_APPLICABLE:
        return MethodResult(method, status, 0, shown.trial, shown.outcome)
    other_driver = evidence.target.identity != target.identity
    stale = not target.imported and (other_driver or not is_current(shown.trial, target))
    return MethodResult(method, status, trials, shown.trial, shown.outcome, stale)


def _shortfall(finalist: Finalist, limits: Limits) -> tuple[int, float]:
    """Orders failed finalists by how little the limits would have to give."""
    status = judge(finalist, limits)
    if status is Status.OVER_WORKSPACE:
        return 0, finalist.trial.workspace_bytes
    return (1, finalist.outcome.error or 0.0) if status is Status.INACCURATE else (2, 0.0)


def _default(
    evidence: Evidence, winner: Finalist, target: Target, limits: Limits, methods: list[str]
) -> Outcome | None:
    """Takes the default's time from the final round if it took part, since only those compare fairly.

    One that was too slow for that has the time of its screening. Unless that is far behind the winner's
    final time, the two cannot be compared.
    """
    for method in (*methods_of(evidence.problem, target), *methods) if evidence.defaults else ():
        trial = evidence.defaults.get(method)
        if trial is None or method not in methods:
            continue
        retimed = [one for one in evidence.finalists if one.trial.method == method and one.trial.is_default]
        one = retimed[0] if retimed else Finalist(trial, trial.outcome)
        if judge(one, limits) is Status.OK and time_us(one) < float("inf"):
            return one.outcome if retimed or time_us(one) > 1.5 * time_us(winner) else None
    return None
