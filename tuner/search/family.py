"""A family is searched among the configurations that share a form and a tile."""

import random
from collections.abc import Container, Iterator, Sequence

from tuner.kernels.core.space import Params, Space, key
from tuner.search.result import KINDS, Identity, Result, kind_of, kind_values
from tuner.search.stage import StageSearch

_WORTH_COMBINING = 0.01  # the saving, as a share of the best time
_COMBINE_EVERY = 3  # trials; a combination teaches the stages nothing new


class Family:
    """Where stages are timed apart, one trial advances them all, and their best values are then combined.

    A parameter of no stage, such as the size of an FFT, is shared: it changes every stage, so stage times
    are compared only among trials that agree on it.
    """

    def __init__(self, space: Space, anchor: Params, tried: Container[Identity], rng: random.Random) -> None:
        self._space, self._tried, self._rng = space, tried, rng
        active = space.active(anchor.get("form"))
        self._tunable = [p for p in active if p.name not in KINDS and len(p.values) > 1]
        self._shared = [p for p in self._tunable if not p.stage]
        self._results: dict[Identity, Result] = {}
        self._whole: StageSearch | None = None
        self._stages: dict[Identity, dict[str, StageSearch]] = {}  # by the shared values
        self._settings_met: set[Identity] = set()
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
        setting = self._setting(result.params)
        self._settings_met.add(setting)
        for search in filter(None, (self._whole, *self._stages.get(setting, {}).values())):
            search.learn(identity, result)

    def proposals(self, warm_starts: Sequence[Params]) -> Iterator[Params | None]:
        """Yields configurations in order of preference, some perhaps tried. `warm_starts` must be valid."""
        if not self._tunable:
            return
        if not (self.best.works or self.best.in_flight):  # nothing here to stay close to
            yield self._space.draw(self._rng, kind_values(self.best.params))
        stages = dict.fromkeys(p.stage for p in self._tunable if p.stage in self.best.stage_times_us)
        if len(stages) > 1:
            yield from self._new_settings()
            untimed = sum(p.stage not in stages for p in self._tunable)
            if self._rng.random() >= untimed / len(self._tunable):
                yield self._side_by_side([self._stage(stage) for stage in stages], warm_starts)
        if self._whole is None:
            self._whole = StageSearch(self._space, "", self._tunable, self.best.params, self._rng)
            for identity, result in self._results.items():
                self._whole.learn(identity, result)
        yield self._whole.advance(self.best.params, warm_starts)

    def _setting(self, params: Params) -> Identity:
        return tuple([(p.name, params[p.name]) for p in self._shared])

    def _new_settings(self) -> Iterator[Params]:
        """Yields the best with a shared parameter one step on, where no trial has had those shared values."""
        for parameter in self._shared:
            here = parameter.values.index(self.best.params[parameter.name])
            for value in parameter.values[max(here - 1, 0) : here + 2]:
                wanted = {**self.best.params, parameter.name: value}
                if (setting := self._setting(wanted)) not in self._settings_met:
                    self._settings_met.add(setting)
                    params = self._space.nearest(wanted)
                    if params and (kind_of(params), self._setting(params)) == (kind_of(wanted), setting):
                        yield params

    def _side_by_side(self, searches: list[StageSearch], warm_starts: Sequence[Params]) -> Params:
        params, saving_us = self.best.params, 0.0
        for search in searches:
            better = {**params, **search.best()}
            if better != params and self._space.fits(better):
                saving_us += search.time_us(params) - search.time_us(better)
                params = better
        due = self.trials >= self._combined_at + _COMBINE_EVERY
        if due and saving_us > _WORTH_COMBINING * self.best.time_us and key(params) not in self._tried:
            self._combined_at = self.trials
            return params
        for search in searches:
            params = search.advance(params, warm_starts) or params
        return params

    def _stage(self, stage: str) -> StageSearch:
        setting = self._setting(self.best.params)
        searches = self._stages.setdefault(setting, {})
        if stage not in searches:
            parameters = [p for p in self._tunable if p.stage == stage]
            searches[stage] = StageSearch(self._space, stage, parameters, self.best.params, self._rng)
            for identity, result in self._results.items():
                if self._setting(result.params) == setting:
                    searches[stage].learn(identity, result)
        return searches[stage]
