"""The search among configurations that share a form and a tile."""

import random
from collections.abc import Container, Sequence

from tuner.kernels.space import Params, Space, key
from tuner.search.result import Key, Result
from tuner.search.stage import StageSearch

KINDS = ("form", "tile")  # the parameters that choose another kernel, and not a size of the same one
Kind = tuple[str | None, str | None]

_WORTH_COMBINING = 0.01  # the saving, as a share of the best time
_COMBINE_EVERY = 3  # trials; a combination teaches the stages nothing new


def kind_of(params: Params) -> Kind:
    return params.get("form"), params.get("tile")


class Family:
    """Where stages are timed apart, one trial advances them all, and their best values are then combined."""

    def __init__(self, space: Space, anchor: Params, tried: Container[Key], rng: random.Random) -> None:
        self._space, self._tried, self._rng = space, tried, rng
        self._tunable = [
            p for p in space.active(anchor.get("form")) if p.name not in KINDS and len(p.values) > 1
        ]
        self._results: dict[Key, Result] = {}
        self._searches: dict[str, StageSearch] = {}
        self._combined_at = 0
        self.best = Result(anchor, in_flight=True)

    @property
    def trials(self) -> int:
        return len(self._results)

    def learn(self, result: Result) -> None:
        identity = key(result.params)
        self._results[identity] = result
        if result.params == self.best.params or self.best.in_flight:
            self.best = min(self._results.values(), key=lambda known: (known.time_us, known.in_flight))
        elif result.time_us < self.best.time_us:
            self.best = result
        for search in self._searches.values():
            search.learn(identity, result)

    def propose(self, bets: Sequence[Params]) -> Params | None:
        """None when nothing untried turns up near the best. `bets` are of this family, and valid."""
        if not self._tunable:
            return None
        stages = dict.fromkeys(p.stage for p in self._tunable if p.stage in self.best.stage_times_us)
        shared = sum(p.stage not in stages for p in self._tunable)
        # Parameters of no stage move every time at once, so they get trials of their own.
        if len(stages) > 1 and self._rng.random() >= shared / len(self._tunable):
            params = self._side_by_side([self._search(stage) for stage in stages], bets)
            if params is not None and key(params) not in self._tried:
                return params
        return self._search("").advance(self.best.params, bets)

    def _side_by_side(self, searches: list[StageSearch], bets: Sequence[Params]) -> Params | None:
        params, saving_us = self.best.params, 0.0
        for search in searches:
            if self._space.fits(better := {**params, **search.best()}):
                saving_us += search.time_us(params) - search.time_us(better)
                params = better
        combination = params
        due = self.trials >= self._combined_at + _COMBINE_EVERY
        if due and saving_us > _WORTH_COMBINING * self.best.time_us and key(combination) not in self._tried:
            self._combined_at = self.trials
            return combination
        for search in searches:
            params = search.advance(params, bets) or params
        return params

    def _search(self, stage: str) -> StageSearch:
        if stage not in self._searches:
            parameters = [p for p in self._tunable if not stage or p.stage == stage]
            search = StageSearch(self._space, stage, parameters, self.best.params, self._rng)
            for identity, result in self._results.items():
                search.learn(identity, result)
            self._searches[stage] = search
        return self._searches[stage]
