"""Kernel Tuner's search strategies, run by its own simulation runner on a recording."""

import contextlib
import io
import math
import random
import warnings
from collections import Counter
from typing import Any

import numpy as np
from kernel_tuner import util
from kernel_tuner.interface import Options, strategy_map
from kernel_tuner.runners.simulation import SimulationRunner
from kernel_tuner.searchspace import Searchspace

from benchmarks.recordings import Recording
from tuner.kernels.core.space import Params

# All that Kernel Tuner 1.5 has, but brute force, the two for several objectives, and the wrappers of
# scikit-optimize and pyATF, which it does not install.
STRATEGIES = (
    "adaptive_tabu_greywolf",
    "basinhopping",
    "bayes_opt",
    "diff_evo",
    "dual_annealing",
    "firefly_algorithm",
    "genetic_algorithm",
    "greedy_ils",
    "greedy_mls",
    "hybrid_vndx",
    "minimize",
    "mls",
    "ordered_greedy_mls",
    "pso",
    "random_sample",
    "simulated_annealing",
)

# By default bayes_opt refits its model only when measuring is slower than predicting, as it always is on a
# device and never in a simulation. This is the same method with the refit every round.
_SETTINGS = {"bayes_opt": {"method": "multi-fast"}}

_REQUESTS_PER_MEASUREMENT = 40  # a strategy that asks for known points this often is going in circles


class _Runner(SimulationRunner):  # type: ignore[misc]  # Kernel Tuner has no types
    """Keeps the order of first measurements, and stops a strategy that no longer makes any."""

    def __init__(self, budget: int) -> None:
        super().__init__(None, Options(kernel_name="replay"), Options(quiet=True), 1, None)
        self.measured: dict[tuple[int, ...], None] = {}
        self._requests_left = budget * _REQUESTS_PER_MEASUREMENT

    def run(self, parameter_space: Any, tuning_options: Any) -> Any:
        self._requests_left -= max(len(parameter_space), 1)
        if self._requests_left < 0:
            raise util.StopCriterionReached("no new configurations")
        results = super().run(parameter_space, tuning_options)
        for config, result in zip(parameter_space, results, strict=True):
            if result is not None:
                self.measured[tuple(map(int, config))] = None
        return results


class Simulation:
    """Does what `tune_kernel(simulation_mode=True)` does, but builds the search space once for all runs."""

    def __init__(self, recording: Recording) -> None:
        self.errors: Counter[str] = Counter()
        points: list[Params] = [dict(identity) for identity in recording.times_us]
        names = list(dict.fromkeys(name for point in points for name in point))
        values = {name: sorted({point[name] for point in points if name in point}) for name in names}
        names = [name for name in names if len(values[name]) > 1]
        # Kernel Tuner has no conditional parameters, so one that a form lacks is held at its first value.
        # Its strategies step through values by position, and not all of them take text.
        self._points = {
            tuple(values[name].index(point[name]) if name in point else 0 for name in names): point
            for point in points
        }
        self._tune_params = {name: list(range(len(values[name]))) for name in names}
        self._cache: dict[str, dict[str, Any]] = {}
        for config, time_us in zip(self._points, recording.times_us.values(), strict=True):
            outcome = {"time": time_us} if time_us < math.inf else {"__error__": util.RuntimeFailedConfig()}
            self._cache[",".join(map(str, config))] = dict(zip(names, config, strict=True)) | outcome
        self._space = Searchspace(
            None, None, None, from_cache={"tune_params": self._tune_params, "cache": self._cache}
        )

    def measure(self, strategy: str, budget: int, seed: int) -> list[Params]:
        """The distinct configurations that `strategy` measures, and random ones if it stops short."""
        budget = min(budget, len(self._points))
        random.seed(seed)
        np.random.seed(seed)
        runner = _Runner(budget)
        options = Options(
            tune_params=self._tune_params,
            restrictions=[lambda params: tuple(params.values()) in self._points],
            cache=self._cache,
            budget=util.TuningBudget(None, budget),
            max_fevals=budget,
            strategy_options=Options(_SETTINGS.get(strategy, {}), max_fevals=budget),
            objective=["time"],
            objective_higher_is_better=[False],
            metrics=None,
            verbose=False,
            seed=seed,
        )
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            try:
                strategy_map[strategy].tune(self._space, runner, options)
            except util.StopCriterionReached:
                pass
            except Exception as error:  # some cannot handle a point with no valid neighbour
                self.errors[f"{strategy}: {error!r}"] += 1
        spare = random.sample(list(self._points), budget)
        return [self._points[config] for config in dict.fromkeys([*runner.measured, *spare])][:budget]
