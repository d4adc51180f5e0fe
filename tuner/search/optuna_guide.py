"""An Optuna sampler proposes the configurations: TPE, or any that the user gives."""

import copy
import math
import random
import threading
from collections import defaultdict
from dataclasses import replace
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import TrialState

from tuner.errors import InputError
from tuner.kernels.core.space import Params, Space, key
from tuner.search.result import Identity, Result, untried_at_random
from tuner.search.studies import distributions, quiet

_ATTEMPTS = 12  # in a row that are invalid or tried, after which a stand-in is drawn
_REPAIRED_ATTEMPTS = 3  # likewise, where even a repair gave nothing new


class OptunaGuide:
    """A user's sampler sees real values, and a number goes to the nearest that is allowed.

    The `built_in` TPE sees each number's rank among the allowed ones, with which it finds faster
    configurations. Its invalid suggestions are also repaired, which could take a user's off its grid.
    """

    def __init__(self, space: Space, sampler: BaseSampler, rng: random.Random, *, built_in: bool) -> None:
        self._space, self._rng, self._built_in, self._stopped = space, rng, built_in, False
        pairs = [(one.name, value) for one in space.parameters for value in one.values]
        self._ranked = defaultdict[str, list[int]](list)
        for name, value in sorted({pair for pair in pairs if built_in and isinstance(pair[1], int)}):
            self._ranked[name].append(value)
        self._ranges = distributions((name, self._as_seen(name, value)) for name, value in pairs)
        self._times_us: dict[Identity, float] = {}  # infinite while in flight, and after a failure
        self._in_flight: dict[Identity, optuna.Trial] = {}
        self._proposed = defaultdict[str, set[Any]](set)  # the values that the sampler has chosen
        with quiet():  # a sampler keeps the state of one study
            self._study = optuna.create_study(
                sampler=copy.deepcopy(sampler, _new_locks(sampler)), direction="minimize"
            )
        # A sampler calls this once it has nothing left. Optuna's own allows that only inside `optimize`.
        self._study.stop = lambda: setattr(self, "_stopped", True)  # type: ignore[method-assign]

    def propose(self) -> Params | None:
        """Returns None once the sampler has stopped, or has nothing new to suggest."""
        for _ in range(_REPAIRED_ATTEMPTS if self._built_in else _ATTEMPTS):
            if self._stopped:
                return None
            trial, params = self._suggestion()
            identity = key(params)
            if identity not in self._times_us and self._space.fits(params):
                self._in_flight[identity] = trial
                return params
            if identity in self._in_flight:
                self._study.tell(trial, state=TrialState.FAIL)
            else:
                self._study.tell(trial, self._times_us.get(identity, math.inf))
            repaired = self._space.nearest(params) if self._built_in else None
            if repaired and key(repaired) not in self._times_us:
                return repaired
        return self._stand_in()

    def learn(self, result: Result) -> None:
        """A failure is told as an endless run and not as a failed trial, which samplers would overlook."""
        params, time_us = result.params, result.time_us
        self._times_us[key(params)] = time_us
        if result.in_flight:
            return
        if trial := self._in_flight.pop(key(params), None):
            self._study.tell(trial, time_us)
        else:
            seen = {name: self._as_seen(name, value) for name, value in params.items()}
            ranges = {name: self._ranges[name] for name in params}
            self._study.add_trial(optuna.create_trial(value=time_us, params=seen, distributions=ranges))

    def _as_seen(self, name: str, value: Any) -> Any:
        return self._ranked[name].index(value) if name in self._ranked else value

    def _suggestion(self) -> tuple[optuna.Trial, Params]:
        try:
            with quiet():
                trial = self._study.ask()
                form = self._suggest(trial, "form") if "form" in self._ranges else None
                params = {p.name: p.snap(self._suggest(trial, p.name)) for p in self._space.active(form)}
        except (ValueError, ImportError) as error:
            names = ", ".join(self._ranges)
            raise InputError(f"the sampler cannot choose the parameters {names}: {error}") from error
        for name, value in params.items():
            self._proposed[name].add(value)
        return trial, params

    def _suggest(self, trial: optuna.Trial, name: str) -> Any:
        own = self._ranges[name]
        if isinstance(own, CategoricalDistribution):
            return trial.suggest_categorical(name, own.choices)
        assert isinstance(own, IntDistribution)
        number = trial.suggest_int(name, own.low, own.high, step=own.step, log=own.log)
        return self._ranked[name][number] if name in self._ranked else number

    def _stand_in(self) -> Params | None:
        """Draws from the values that the sampler has chosen, so that a grid or a fixed value still holds."""
        chosen = (
            replace(
                one, values=tuple(filter(self._proposed[one.name].__contains__, one.values)) or one.values
            )
            for one in self._space.parameters
        )
        narrower = replace(self._space, parameters=list(chosen))
        return untried_at_random(narrower, self._times_us, self._rng, narrower)


def _new_locks(sampler: BaseSampler) -> dict[int, Any]:
    """Returns a memo for `deepcopy`, which cannot copy the locks that some samplers hold."""
    locks: dict[int, Any] = {}
    for value in vars(sampler).values():
        if isinstance(value, BaseSampler):
            locks |= _new_locks(value)
        elif isinstance(value, type(threading.Lock())):
            locks[id(value)] = threading.Lock()
    return locks
