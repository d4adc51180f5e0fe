"""A search asks its sampler for configurations of one method on one layer, and tells it their times."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType

from optuna.samplers import BaseSampler, BruteForceSampler, TPESampler

from tuner.kernels.core.layer import one_of
from tuner.kernels.core.space import Params, Space, key
from tuner.search.guide import Guide
from tuner.search.optuna_guide import OptunaGuide
from tuner.search.result import Identity, Result, untried_at_random

SAMPLERS = ("guided", "tpe", "random", "exhaustive")
Sampler = str | BaseSampler


def checked_sampler(sampler: Sampler) -> Sampler:
    if isinstance(sampler, BruteForceSampler):  # it would walk every whole number between two allowed values
        return "exhaustive"
    return sampler if isinstance(sampler, BaseSampler) else one_of("sampler", sampler, SAMPLERS)


class Search:
    """Proposes each valid configuration of `space` at most once. The same calls give the same proposals.

    `warm_starts` gives winners from elsewhere, the most promising first; they need not be valid here. Only
    the guided sampler calls it, and does so again as the search goes.
    """

    def __init__(
        self,
        space: Space,
        *,
        sampler: Sampler = "guided",
        seed: int = 0,
        warm_starts: Callable[[], Sequence[Params]] = tuple,
    ) -> None:
        self._space, self._sampler, self._rng = space, checked_sampler(sampler), random.Random(seed)
        self._tried: set[Identity] = set()
        self._walk = (params for params in space if key(params) not in self._tried)
        self._guide: Guide | OptunaGuide | None = None
        if self._sampler == "guided":
            self._guide = Guide(space, self._tried, self._rng, warm_starts)
        elif self._sampler == "tpe":
            self._guide = OptunaGuide(space, TPESampler(seed=seed % 2**32), self._rng, built_in=True)
        elif isinstance(self._sampler, BaseSampler):
            self._guide = OptunaGuide(space, self._sampler, self._rng, built_in=False)

    def claim(self, params: Params) -> None:
        """Never proposes `params` from now on: the caller is running it, and will tell its result."""
        if key(params) not in self._tried:
            self._learn(Result(params, in_flight=True))

    def ask(self) -> Params | None:
        """Returns a valid configuration that is neither tried nor in flight, or None if there is none."""
        params = self._guide.propose() if self._guide else None
        if params is None and self._sampler in ("guided", "tpe", "random"):
            params = untried_at_random(self._space, self._tried, self._rng, self._walk)
        elif self._sampler == "exhaustive":
            params = next(self._walk, None)
        if params is not None:
            self.claim(params)
        return params

    def tell(
        self,
        params: Params,
        time_us: float | None,
        stage_times_us: Mapping[str, float] = MappingProxyType({}),
    ) -> None:
        """Records a result, asked for or not; None is a failure. A later result replaces an earlier one."""
        value = float(time_us) if time_us is not None and time_us > 0 else math.inf
        stages = {stage: float(us) for stage, us in stage_times_us.items() if 0 < us < math.inf}
        self._learn(Result(params, value, stages))

    def _learn(self, result: Result) -> None:
        """Ignores a configuration with other names or values than the space has, as a stored one may."""
        if self._space.completed(result.params) == result.params:
            self._tried.add(key(result.params))
            if self._guide:
                self._guide.learn(result)
