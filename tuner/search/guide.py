"""What the guided sampler tries next: a borrowed winner, another form or tile, or a step near the best."""

import math
import random
from collections.abc import Callable, Collection, Iterator, Sequence

from tuner.kernels.space import Params, Space, key
from tuner.search.family import KINDS, Family, Kind, kind_of
from tuner.search.result import Key, Result

_OPENING_BETS = 4  # borrowed winners tried before the model has a say
_BET_EVERY = 5  # trials, after that
_AGREEMENT = 3  # borrowed winners that must share a form or tile for the others to wait
_PATIENCE = 10  # the trials that they wait

# What tuning may still gain a family, as a logarithm: a factor of 2.5 after one trial, 1.3 after thirty.
_HALVING_TRIALS = 10
_HOPELESS = 2.5
_UNKNOWN_GAP = math.log(2)  # assumed of a family that has no time yet


class Guide:
    """`tried` is the caller's, and holds every configuration passed to `learn`."""

    def __init__(
        self,
        space: Space,
        tried: Collection[Key],
        rng: random.Random,
        borrowed: Callable[[], Sequence[Params]],
    ) -> None:
        self._space, self._tried, self._rng, self._borrowed = space, tried, rng, borrowed
        self._families: dict[Kind, Family] = {}
        self._fitted: dict[Key, Params | None] = {}
        self._bets: list[Params] = []
        self._bets_placed = 0
        self._next_bet_at = 0
        self._next_newcomer_at = 0

    def learn(self, result: Result) -> None:
        kind = kind_of(result.params)
        if kind not in self._families:
            self._families[kind] = Family(self._space, result.params, self._tried, self._rng)
        self._families[kind].learn(result)

    def propose(self) -> Params | None:
        """None when nothing untried turns up near any family's best."""
        return next((params for params in self._options() if params and key(params) not in self._tried), None)

    def _options(self) -> Iterator[Params | None]:
        trials = len(self._tried)
        opening = self._bets_placed < _OPENING_BETS
        if (opening and trials < _PATIENCE) or trials >= self._next_bet_at:
            self._next_bet_at = trials + _BET_EVERY
            self._bets = list(filter(None, map(self._fit, self._borrowed())))
            if bet := self._first_open(self._bets):
                self._bets_placed += 1
                yield bet
        if not self._families:
            yield from self._space.starts
            return
        yield self._newcomer()
        for kind in self._by_promise():
            if kind not in self._families:
                yield self._first_of(kind)
                continue
            family = self._families[kind]
            starts = [start for start in self._space.starts if kind_of(start) == kind]
            if family.trials < _OPENING_BETS or not family.best.works:
                yield from starts
            yield family.propose([*starts, *(bet for bet in self._bets if kind_of(bet) == kind)])

    def _fit(self, wanted: Params) -> Params | None:
        if (identity := key(wanted)) not in self._fitted:
            self._fitted[identity] = self._space.nearest(wanted)
        return self._fitted[identity]

    def _first_open(self, bets: Sequence[Params]) -> Params | None:
        """The first bet that is untried, and not of a family that has proved hopeless."""
        limit_us = _HOPELESS * min(
            (family.best.time_us for family in self._families.values()), default=math.inf
        )
        for bet in bets:
            family = self._families.get(kind_of(bet))
            if key(bet) not in self._tried and not (family and limit_us < family.best.time_us < math.inf):
                return bet
        return None

    def _newcomer(self) -> Params | None:
        """A start with a form or tile that has had no trial, in the leader's company where possible."""
        trials = len(self._tried)
        leader = min(self._families.values(), key=lambda family: family.best.time_us).best
        for axis, name in enumerate(KINDS):
            agreed = len(self._bets) >= _AGREEMENT and {bet.get(name) for bet in self._bets} == {
                leader.params.get(name)
            }
            if agreed and leader.time_us < math.inf and trials < max(_PATIENCE, self._next_newcomer_at):
                continue
            if agreed and leader.in_flight and trials < _PATIENCE:
                continue
            met = {kind[axis] for kind in self._families}
            if starts := [start for start in self._space.starts if start.get(name) not in met]:
                self._next_newcomer_at = trials + 2
                donors = (starts[0], leader.params) if name == "form" else (leader.params, starts[0])
                kind = (donors[0].get("form"), donors[1].get("tile"))
                return self._start_of(kind) or self._cross(*donors) or starts[0]
        return None

    def _by_promise(self) -> list[Kind]:
        """Families by the time that they may yet reach; also pairings of a form and a tile only met apart."""
        best_us = min(family.best.time_us for family in self._families.values())
        gaps = {
            kind: math.log(family.best.time_us / best_us) if family.best.works else _UNKNOWN_GAP
            for kind, family in self._families.items()
        }
        hopes = {kind: gap - _headroom(self._families[kind].trials) for kind, gap in gaps.items()}
        forms: dict[str | None, float] = {}
        tiles: dict[str | None, float] = {}
        for (form, tile), gap in gaps.items():
            forms[form], tiles[tile] = min(gap, forms.get(form, gap)), min(gap, tiles.get(tile, gap))
        for form, form_gap in forms.items():
            for tile, tile_gap in tiles.items():
                hopes.setdefault((form, tile), form_gap + tile_gap - _headroom(_HALVING_TRIALS // 2))
        return sorted(hopes, key=hopes.__getitem__)

    def _first_of(self, kind: Kind) -> Params | None:
        form_donor, tile_donor = (
            min(
                (family.best for other, family in self._families.items() if other[axis] == kind[axis]),
                key=lambda result: result.time_us,
            ).params
            for axis in range(len(KINDS))
        )
        return self._cross(form_donor, tile_donor) or self._start_of(kind)

    def _start_of(self, kind: Kind) -> Params | None:
        return next((start for start in self._space.starts if kind_of(start) == kind), None)

    def _cross(self, form_donor: Params, tile_donor: Params) -> Params | None:
        """One's form and the values of the stage that it decides, with the other's tile and other stages."""
        active = self._space.active(form_donor.get("form"))
        stage = next((p.stage for p in active if p.name == "form"), "")
        kept = {p.name for p in active if p.name == "tile" or (p.stage != stage and not p.forms)}
        wanted = {**form_donor, **{name: tile_donor[name] for name in sorted(kept)}}
        params = self._fit(wanted)
        return params if params and kind_of(params) == kind_of(wanted) else None


def _headroom(trials: int) -> float:
    return 1 / (1 + trials / _HALVING_TRIALS)
