"""How the methods stand on each layer of one device, under given limits."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from tuner.db.devices import is_imported
from tuner.db.freshness import is_current
from tuner.db.picking import contenders, judge, pick, time_us
from tuner.db.queries import Evidence
from tuner.db.records import Finalist, Trial
from tuner.kernels.layer import Layer
from tuner.kernels.limits import Limits
from tuner.kernels.methods import METHOD_NAMES, applies, default_methods
from tuner.kernels.outcome import Outcome, Status
from tuner.kernels.target import Target

UNCONFIRMED = "unconfirmed"  # passed its screening, but the sweep stopped before the final round
UNMEASURED = "unmeasured"


@dataclass(frozen=True)
class Entry:
    """A method's best result on a layer, or the one that best tells why it has none."""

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
class Standing:
    layer: Layer
    entries: dict[str, Entry]
    ranking: tuple[Finalist, ...]  # each working method's best: the winner, then the fastest first
    tied: tuple[str, ...]  # other methods that the winner's time cannot be told from
    default_us: float | None  # what an untuned lookup would take
    finalists: tuple[Finalist, ...]
    driver: str  # that they were measured under

    @property
    def winner(self) -> Finalist | None:
        return self.ranking[0] if self.ranking else None

    @property
    def best_us(self) -> float | None:
        return time_us(self.ranking[0]) if self.ranking else None

    @property
    def times_us(self) -> dict[str, float]:
        return {finalist.trial.method: time_us(finalist) for finalist in self.ranking}

    @property
    def stale(self) -> bool:
        return bool(self.ranking) and self.entries[self.ranking[0].trial.method].stale

    @property
    def margin(self) -> float | None:
        """The next method's time over the winner's."""
        return time_us(self.ranking[1]) / time_us(self.ranking[0]) if len(self.ranking) > 1 else None

    @property
    def gain(self) -> float | None:
        return self.default_us / self.best_us if self.default_us and self.best_us else None


def standings(
    evidence: Iterable[Evidence], target: Target, limits: Limits, methods: Collection[str] = ()
) -> list[Standing]:
    """In an order that depends on the layers alone. Entries are for `methods`, or else all those tried."""
    evidence = sorted(evidence, key=lambda one: layer_order(one.layer))
    tried = {method for one in evidence for method in one.trial_counts}
    tried |= {finalist.trial.method for one in evidence for finalist in one.finalists}
    chosen = in_order(methods or tried)
    return [_standing(one, target, limits, chosen) for one in evidence]


def in_order(methods: Iterable[str]) -> list[str]:
    """Ours in their usual order, then any imported ones."""
    given = set(methods)
    return [method for method in METHOD_NAMES if method in given] + sorted(given - set(METHOD_NAMES))


def layer_order(layer: Layer) -> tuple[object, ...]:
    return layer.dtype, layer.layout, *(layer.to_columns() | {"activation": layer.activation or ""}).values()


def _standing(evidence: Evidence, target: Target, limits: Limits, methods: list[str]) -> Standing:
    finalists = [one for one in evidence.finalists if one.trial.method in methods]
    leaders = contenders(finalists, limits)
    best = {one.trial.method: one for one in leaders[:1]}
    for method in methods:
        if method not in best and (own := pick([f for f in finalists if f.trial.method == method], limits)):
            best[method] = own
    ranking = sorted(best.values(), key=lambda one: (one is not leaders[0], time_us(one)))
    return Standing(
        layer=evidence.layer,
        entries={method: _entry(evidence, method, best.get(method), target, limits) for method in methods},
        ranking=tuple(ranking),
        tied=tuple(dict.fromkeys(one.trial.method for one in leaders))[1:],
        default_us=_default_us(evidence, target, methods),
        finalists=tuple(finalists),
        driver=evidence.target.driver,
    )


def _entry(evidence: Evidence, method: str, best: Finalist | None, target: Target, limits: Limits) -> Entry:
    layer = evidence.layer
    own = (one for one in evidence.finalists if one.trial.method == method)
    shown = best or min(own, key=lambda one: _shortfall(one, limits), default=None)
    if shown is None and method in evidence.nearest_misses:
        trial = evidence.nearest_misses[method]
        shown = Finalist(trial, trial.outcome)
    if shown is None:
        refused = method in METHOD_NAMES and not applies(layer, method)
        return Entry(method, Status.NOT_APPLICABLE if refused else UNMEASURED)

    status: str = judge(shown, limits)
    if status == Status.OK and best is None:
        status = UNCONFIRMED
    trials = evidence.trial_counts.get(method, 0)
    if status == Status.NOT_APPLICABLE:
        return Entry(method, status, 0, shown.trial, shown.outcome)
    other_driver = evidence.target.identity != target.identity
    stale = not is_imported(target) and (other_driver or not is_current(shown.trial, target))
    return Entry(method, status, trials, shown.trial, shown.outcome, stale)


def _shortfall(finalist: Finalist, limits: Limits) -> tuple[int, float]:
    """Orders failed finalists by how little the limits would have to give."""
    status = judge(finalist, limits)
    if status is Status.OVER_WORKSPACE:
        return 0, finalist.trial.workspace_bytes
    return (1, finalist.outcome.error or 0.0) if status is Status.INACCURATE else (2, 0.0)


def _default_us(evidence: Evidence, target: Target, methods: list[str]) -> float | None:
    """From the final round where the default took part, since only those times compare fairly."""
    for method in default_methods(evidence.layer, target) if evidence.defaults else ():
        trial = evidence.defaults.get(method)
        if trial is None or method not in methods:
            continue
        retimed = [one for one in evidence.finalists if one.trial.uuid == trial.uuid]
        for one in (*retimed, Finalist(trial, trial.outcome)):
            if one.outcome.status in (Status.OK, Status.INACCURATE) and time_us(one) < float("inf"):
                return time_us(one)
    return None
