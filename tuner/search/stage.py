"""The search over the parameters that decide one time: a stage's, or the whole plan's."""

import math
import random
import statistics
from collections.abc import Sequence

import numpy as np

from tuner.kernels.space import Parameter, Params, Space
from tuner.search.grid import Grid, Row, Rows
from tuner.search.model import MAX_POINTS, SpeedModel
from tuner.search.result import Result

_MOVES = 160
_CENTRE_DECAY = 0.35  # the chance that a move starts from the best; the rest fall off likewise
_MAX_IN_FLIGHT = 16
_DRAWS = 2
_MAX_DRAWN = 128
_PI = 0
_MANY_REFUSALS = 60


class StageSearch:
    """Tunes `parameters` against the time of `stage`, or against the whole time if `stage` is empty."""

    def __init__(
        self, space: Space, stage: str, parameters: Sequence[Parameter], anchor: Params, rng: random.Random
    ) -> None:
        self._space, self._stage, self._rng = space, stage, rng
        self._generator = np.random.default_rng(rng.getrandbits(64))
        self._grid = Grid(space, parameters, anchor)
        self._model = SpeedModel(self._grid.feature_count)
        self._samples_us: dict[Row, dict[object, float]] = {}
        self._times_us: dict[Row, float] = {}
        self._in_flight: dict[Row, None] = {}
        self._closed: set[int] = set()  # the codes of rows that were tried or found invalid
        self._drawn: list[Row] = []
        self._sparse = False

    def learn(self, identity: object, result: Result) -> None:
        row = self._grid.row(result.params)
        self._closed.add(int(self._grid.codes(self._grid.stack([row]))[0]))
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
        return self._grid.values(min(self._times_us, key=self._times_us.__getitem__))

    def time_us(self, params: Params) -> float:
        return self._times_us.get(self._grid.row(params), math.inf)

    def advance(self, base: Params, bets: Sequence[Params]) -> Params | None:
        """`base` with the most promising untried values of these parameters that are valid, if any."""
        grid = self._grid
        ranked = sorted(self._times_us, key=self._times_us.__getitem__)
        hinted = [grid.row(bet) for bet in bets]
        candidates = self._candidates(grid.stack(ranked[:12] or [grid.row(base)]), hinted, base)
        if not len(candidates):
            return None
        order = (
            self._rank(candidates, ranked, hinted) if ranked else self._generator.permutation(len(candidates))
        )
        codes = grid.codes(candidates)
        for refusals, index in enumerate(order):
            params = {**base, **grid.values(candidates[index].tolist())}
            if self._space.fits(params):
                self._sparse = refusals > _MANY_REFUSALS
                return params
            self._closed.add(int(codes[index]))
        self._sparse = True
        return None

    def _candidates(self, leaders: Rows, hinted: list[Row], base: Params) -> Rows:
        grid = self._grid
        # Where few neighbours are valid, random configurations have to take their place.
        choices = {name: base[name] for name in ("form", "tile") if name in base}
        draws = (self._space.draw(self._rng, choices) for _ in range(_DRAWS * (12 if self._sparse else 1)))
        self._drawn = [*self._drawn, *map(grid.row, filter(None, draws))][
            -_MAX_DRAWN * (4 if self._sparse else 1) :
        ]
        ranks = (self._generator.geometric(_CENTRE_DECAY, _MOVES) - 1) % len(leaders)
        rows = np.concatenate(
            [
                grid.single_changes(leaders[0]),
                grid.moves(leaders[ranks], self._generator),
                grid.stack(hinted + self._drawn),
            ]
        )
        places = {
            code: place for place, code in enumerate(grid.codes(rows).tolist()) if code not in self._closed
        }
        return rows[list(places.values())]

    def _rank(self, candidates: Rows, ranked: list[Row], hinted: list[Row]) -> Rows:
        grid = self._grid
        in_flight = list(self._in_flight)[-_MAX_IN_FLIGHT:]
        rows = _informative(ranked, list(self._times_us), MAX_POINTS - len(in_flight))
        times_us = np.array([self._times_us[row] for row in rows])
        speeds = times_us[0] / times_us if times_us[0] < math.inf else np.zeros(len(rows))
        seen, flying = (grid.features(grid.stack(some)) for some in (rows, in_flight))
        gains = self._model.gains(seen, speeds, flying, grid.features(candidates))
        if _PI and hinted:
            h = grid.stack(hinted)
            near = (0.3 ** np.abs(candidates[:, None, :] - h[None])).mean(axis=1)
            gains = np.log(gains + 1e-300) + _PI * np.log(near + 0.1).sum(axis=1)
        return np.argsort(-gains, kind="stable")


def _informative(ranked: list[Row], in_order: list[Row], count: int) -> list[Row]:
    """The best rows, fastest first, then the latest: those show where the search has just been wrong."""
    return list(dict.fromkeys([*ranked[: count * 5 // 8], *reversed(in_order)]))[:count]
