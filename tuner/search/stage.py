"""A stage search tunes the parameters that decide one time: a stage's, or the whole plan's."""

import math
import random
import statistics
from collections.abc import Sequence

import numpy as np

from tuner.kernels.core.space import Parameter, Params, Space
from tuner.search.lattice import Lattice, PositionRows, Positions
from tuner.search.model import MAX_POINTS, SpeedModel
from tuner.search.result import Identity, Result, kind_values

_MOVES_PER_PARAMETER = 30
_LEADERS = 12
_FROM_THE_BEST = 0.35  # the chance that a move starts there; it falls off likewise down the leaders
_MAX_IN_FLIGHT = 16

# Where hardly any move is valid, random configurations are the candidates instead.
_PROBES = 32
_MIN_VALID_PROBES = 4
_DRAWS = 64
_MAX_DRAWN = 1024


class StageSearch:
    """Tunes `parameters` against the time of `stage`, or against the whole time if `stage` is empty."""

    def __init__(
        self, space: Space, stage: str, parameters: Sequence[Parameter], anchor: Params, rng: random.Random
    ) -> None:
        self._space, self._stage, self._rng = space, stage, rng
        self._generator = np.random.default_rng(rng.getrandbits(64))
        self._lattice = lattice = Lattice(space, parameters, anchor)
        self._model = SpeedModel(lattice.feature_count)
        self._samples_us: dict[Positions, dict[Identity, float]] = {}
        self._times_us: dict[Positions, float] = {}
        self._in_flight: dict[Positions, None] = {}
        self._closed: set[int] = set()  # the codes of rows that were tried or found invalid
        self._drawn: dict[Positions, None] = {}
        moves = lattice.moves(lattice.stack([lattice.row(anchor)] * _PROBES), self._generator)
        probes = ({**anchor, **lattice.values(row)} for row in moves.tolist())
        self._sparse = sum(probe != anchor and space.fits(probe) for probe in probes) < _MIN_VALID_PROBES

    def learn(self, identity: Identity, result: Result) -> None:
        row = self._lattice.row(result.params)
        self._closed.add(self._lattice.code(row))
        if result.in_flight:
            if row not in self._times_us:
                self._in_flight[row] = None
            return
        self._in_flight.pop(row, None)
        time_us = result.stage_times_us.get(self._stage) if self._stage and result.works else result.time_us
        if time_us is not None:
            samples_us = self._samples_us.setdefault(row, {})
            samples_us[identity] = time_us
            # Values that ran well once are not to blame when a trial fails: another stage is.
            working = [us for us in samples_us.values() if us < math.inf]
            self._times_us[row] = statistics.fmean(working) if working else math.inf

    def best(self) -> Params:
        return self._lattice.values(min(self._times_us, key=self._times_us.__getitem__))

    def time_us(self, params: Params) -> float:
        return self._times_us.get(self._lattice.row(params), math.inf)

    def advance(self, base: Params, warm_starts: Sequence[Params]) -> Params | None:
        """Returns `base` with the most promising valid and untried values of these parameters, if any."""
        lattice = self._lattice
        if len(self._closed) == lattice.size:
            return None
        ranked = sorted(self._times_us, key=self._times_us.__getitem__)
        leaders = lattice.stack(ranked[:_LEADERS] or [lattice.row(base)])
        candidates = self._candidates(leaders, [*map(lattice.row, warm_starts), *self._draw(base)])
        if not len(candidates):
            return None
        order = self._rank(candidates, ranked) if ranked else self._generator.permutation(len(candidates))
        # Checking the bounds costs more than predicting, so only the best candidates are checked.
        for index in order:
            row = candidates[index].tolist()
            if self._space.fits(params := {**base, **lattice.values(row)}):
                return params
            self._closed.add(lattice.code(row))
        return None

    def _draw(self, base: Params) -> list[Positions]:
        if self._sparse and len(self._drawn) < _MAX_DRAWN:
            kind = kind_values(base)
            for _ in range(_DRAWS):
                if params := self._space.draw(self._rng, kind):
                    self._drawn[self._lattice.row(params)] = None
        return list(self._drawn)

    def _candidates(self, leaders: PositionRows, others: list[Positions]) -> PositionRows:
        lattice = self._lattice
        count = _MOVES_PER_PARAMETER * len(lattice.parameters)
        ranks = (self._generator.geometric(_FROM_THE_BEST, count) - 1) % len(leaders)
        moves = lattice.moves(leaders[ranks], self._generator)
        rows = np.concatenate([lattice.single_changes(leaders[0]), moves, lattice.stack(others)])
        places = {code: place for place, code in enumerate(lattice.codes(rows)) if code not in self._closed}
        return rows[list(places.values())]

    def _rank(self, candidates: PositionRows, ranked: list[Positions]) -> PositionRows:
        lattice = self._lattice
        in_flight = list(self._in_flight)[-_MAX_IN_FLIGHT:]
        rows = _informative(ranked, list(self._times_us), MAX_POINTS - len(in_flight))
        times_us = np.array([self._times_us[row] for row in rows])
        speeds = times_us[0] / times_us if times_us[0] < math.inf else np.zeros(len(rows))
        seen, flying = (lattice.features(lattice.stack(some)) for some in (rows, in_flight))
        gains = self._model.gains(seen, speeds, flying, lattice.features(candidates))
        return np.argsort(-gains, kind="stable")


def _informative(ranked: list[Positions], in_order: list[Positions], count: int) -> list[Positions]:
    """Picks the best rows, fastest first, then the latest, which show where the search was just wrong."""
    return list(dict.fromkeys([*ranked[: count * 5 // 8], *reversed(in_order)]))[:count]
