"""Our Optuna samplers. They choose a whole configuration at once, since validity ties its values together."""

import abc
import random
from collections.abc import Callable, Sequence
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from tuner.kernels.core.space import Params, Space, key
from tuner.search.axes import Axes
from tuner.search.guide import Guide
from tuner.search.result import Key, Result
from tuner.search.untried import Untried

STAGE_TIMES = "stage_times_us"  # the user attribute of a trial that holds them


class Exhausted(Exception):
    """Every valid configuration has been tried."""


class SpaceSampler(BaseSampler):
    """Proposes valid configurations that no trial of the study has had, finished or not."""

    def __init__(self, space: Space, axes: Axes, seed: int) -> None:
        self._axes = axes
        self._tried: set[Key] = set()
        self._rng = random.Random(seed)
        self._untried = Untried(space, self._tried, self._rng)
        self._trials_read = 0
        self._running: list[int] = []

    @abc.abstractmethod
    def _propose(self) -> Params | None: ...

    def _learn(self, result: Result) -> None:
        self._tried.add(key(result.params))

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._axes.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        self._read(study.get_trials(deepcopy=False)[: trial.number])
        params = self._propose()
        if params is None:
            raise Exhausted
        positions = self._axes.encode(params)
        assert positions is not None, params
        return positions

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise ValueError(f"{param_name} is no parameter of the proposed configuration")

    def _read(self, trials: Sequence[FrozenTrial]) -> None:
        """Learn from the trials that have started or finished since the last proposal."""
        waiting, self._running = self._running, []
        for number in (*waiting, *range(self._trials_read, len(trials))):
            trial = trials[number]
            running = trial.state == TrialState.RUNNING
            if running:
                self._running.append(number)
                if number < self._trials_read:
                    continue
            params = self._axes.decode(trial.params)
            if trial.value is None:
                self._learn(Result(params, in_flight=running))
            else:
                self._learn(Result(params, trial.value, trial.user_attrs.get(STAGE_TIMES, {})))
        self._trials_read = len(trials)


class RandomSampler(SpaceSampler):
    def _propose(self) -> Params | None:
        return self._untried.at_random()


class ExhaustiveSampler(SpaceSampler):
    def _propose(self) -> Params | None:
        return self._untried.in_order()


class GuidedSampler(SpaceSampler):
    """Starts from other layers' winners, then searches near the best under a model."""

    def __init__(
        self, space: Space, axes: Axes, seed: int, warm_starts: Callable[[], Sequence[Params]]
    ) -> None:
        super().__init__(space, axes, seed)
        self._guide = Guide(space, self._tried, self._rng, warm_starts)

    def _learn(self, result: Result) -> None:
        super()._learn(result)
        self._guide.learn(result)

    def _propose(self) -> Params | None:
        return self._guide.propose() or self._untried.at_random()
