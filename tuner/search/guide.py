"""The guided sampler tries a warm start, another form or tile, or a step near the best."""

import math
import random
from collections.abc import Callable, Collection, Iterator, Sequence

from tuner.kernels.core.space import Params, Space, key
from tuner.search.family import Family
from tuner.search.result import KINDS, FormAndTile, Identity, Result, kind_of

_OPENING_WARM_STARTS = 6  # warm starts tried before the model has a say
_WARM_START_EVERY = 5  # trials, after that
_STARTS = 4  # of one family, tried before the model has a say
_AGREEMENT = 3  # warm starts that must share a form or tile for the others to wait
_PATIENCE = 12  # the trials that they wait

_HOPELESS = 2.5  # times the best time
_UNKNOWN_GAP = math.log(2)  # assumed of a family that has no time yet
_HALVING_TRIALS = 10


class Guide:
    """`tried` is the caller's, and holds every configuration passed to `learn`."""

    def __init__(
        self,
        space: Space,
        tried: Collection[Identity],
        rng: random.Random,
        warm_starts: Callable[[], Sequence[Params]],
    ) -> None:
        self._space, self._tried, self._rng, self._warm_starts = space, tried, rng, warm_starts
        self._families: dict[FormAndTile, Family] = {}
        self._fitted: dict[Identity, Params | None] = {}
        self._fitting: list[Params] = []
        self._warm_starts_tried = 0
        self._next_warm_start_at = 0
        self._next_newcomer_at = _PATIENCE

    def learn(self, result: Result) -> None:
        kind = kind_of(result.params)
        if kind not in self._families:
            self._families[kind] = Family(self._space, result.params, self._tried, self._rng)
        self._families[kind].learn(result)

    def propose(self) -> Params | None:
        """Returns None when nothing untried turns up near any family's best."""
        return next((params for params in self._options() if params and key(params) not in self._tried), None)

    def _options(self) -> Iterator[Params | None]:
        trials = len(self._tried)
        if (
            self._warm_starts_tried < _OPENING_WARM_STARTS and trials < _PATIENCE
        ) or trials >= self._next_warm_start_at:
            self._next_warm_start_at = trials + _WARM_START_EVERY
            self._fitting = list(filter(None, map(self._fit, self._warm_starts())))
            for params in self._fitting:
                if key(params) not in self._tried and not self._hopeless(kind_of(params)):
                    self._warm_starts_tried += 1
                    yield params
        if not self._families:
            yield from self._space.starts
            return
        yield from self._newcomers()
        for kind in self._by_promise():
            starts = self._starts_of(kind)
            if family := self._families.get(kind):
                yield from starts[:_STARTS]
                yield from family.proposals(
                    [*starts, *(params for params in self._fitting if kind_of(params) == kind)]
                )
            else:
                yield self._cross(*(self._leader(name, kind[axis]).params for axis, name in enumerate(KINDS)))
                yield from starts

    def _fit(self, wanted: Params) -> Params | None:
        if (identity := key(wanted)) not in self._fitted:
            self._fitted[identity] = self._space.nearest(wanted)
        return self._fitted[identity]

    def _leader(self, name: str = "", value: str | None = None) -> Result:
        """Returns the best result, or the best in which the parameter `name` has `value`."""
        results = (family.best for family in self._families.values() if family.best.params.get(name) == value)
        return min(results, key=lambda result: result.time_us)

    def _hopeless(self, kind: FormAndTile) -> bool:
        family = self._families.get(kind)
        return family is not None and _HOPELESS * self._leader().time_us < family.best.time_us < math.inf

    def _newcomers(self) -> Iterator[Params | None]:
        """Yields a start for each untried form and tile, in the order of the space's starts.

        It is paired with the leader's tile or form, so that its time tells of the one thing that is new.
        """
        leader = self._leader()
        unmet = {}
        for axis, name in reversed(list(enumerate(KINDS))):
            met = {kind[axis] for kind in self._families}
            if starts := [start for start in self._space.starts if start.get(name) not in met]:
                unmet[name] = starts
        for name, starts in sorted(unmet.items(), key=lambda one: self._space.starts.index(one[1][0])):
            if self._agreed(name, leader) and len(self._tried) < self._next_newcomer_at:
                continue
            self._next_newcomer_at = max(self._next_newcomer_at, len(self._tried) + 2)
            form_donor, tile_donor = (
                (starts[0], leader.params) if name == "form" else (leader.params, starts[0])
            )
            yield from self._starts_of((form_donor.get("form"), tile_donor.get("tile")))
            yield self._cross(form_donor, tile_donor)
            yield starts[0]

    def _agreed(self, name: str, leader: Result) -> bool:
        """Tells whether the warm starts all have the leader's value of `name`, and it has not failed here."""
        votes = [params.get(name) for params in self._fitting]
        alive = any(family.best.works or family.best.in_flight for family in self._families.values())
        return alive and len(votes) >= _AGREEMENT and set(votes) == {leader.params.get(name)}

    def _by_promise(self) -> list[FormAndTile]:
        """Orders families by the time that they may reach, with pairs of a form and a tile met only apart."""
        best_us = self._leader().time_us
        hopes: dict[FormAndTile, float] = {}
        forms: dict[str | None, float] = {}
        tiles: dict[str | None, float] = {}
        for (form, tile), family in self._families.items():
            gap = math.log(family.best.time_us / best_us) if family.best.works else _UNKNOWN_GAP
            # One whose first trial is still in flight waits for its time.
            hopes[form, tile] = gap - (0 if family.best.in_flight else _headroom(family.trials))
            forms[form], tiles[tile] = min(gap, forms.get(form, gap)), min(gap, tiles.get(tile, gap))
        for form, form_gap in forms.items():
            for tile, tile_gap in tiles.items():
                hopes.setdefault((form, tile), form_gap + tile_gap - _headroom(_HALVING_TRIALS))
        return sorted(hopes, key=hopes.__getitem__)

    def _starts_of(self, kind: FormAndTile) -> list[Params]:
        return [start for start in self._space.starts if kind_of(start) == kind]

    def _cross(self, form_donor: Params, tile_donor: Params) -> Params | None:
        """Joins one's form, and the stage that it decides, to the other's tile and other stages."""
        active = self._space.active(form_donor.get("form"))
        stage = next((p.stage for p in active if p.name == "form"), "")
        kept = [p.name for p in active if p.name == "tile" or p.stage != stage]
        wanted = {**form_donor, **{name: tile_donor[name] for name in kept if name in tile_donor}}
        params = self._fit(wanted)
        return params if params and kind_of(params) == kind_of(wanted) else None


def _headroom(trials: int) -> float:
    """Returns the log of what tuning may gain a family: 2.5 times after one trial, 1.3 after thirty."""
    return 1 / (1 + trials / _HALVING_TRIALS)
