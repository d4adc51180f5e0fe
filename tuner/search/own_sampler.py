"""A search under any Optuna sampler that the user gives."""

import copy
import math
import random
import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import TrialState

from tuner.errors import InputError
from tuner.kernels.core.space import Params, Space, key
from tuner.search.result import Key
from tuner.search.studies import distributions, quiet
from tuner.search.untried import Untried

_ATTEMPTS = 12  # in a row that are invalid or tried, after which a stand-in is drawn


class OwnSamplerSearch:
    """As `Search`. The sampler sees real values, and a number goes to the nearest that is allowed."""

    def __init__(self, space: Space, sampler: BaseSampler, seed: int) -> None:
        self._space, self._rng, self._stopped = space, random.Random(seed), False
        self._ranges = distributions((one.name, value) for one in space.parameters for value in one.values)
        self._times_us: dict[Key, float] = {}  # infinite while in flight, and after a failure
        self._in_flight: dict[Key, optuna.Trial] = {}
        self._proposed = defaultdict[str, set[Any]](set)  # the values that the sampler has chosen
        with quiet():  # a sampler keeps the state of one study
            self.study = optuna.create_study(
                sampler=copy.deepcopy(sampler, _new_locks(sampler)), direction="minimize"
            )
        # A sampler calls this once it has nothing left. Optuna's own allows that only inside `optimize`.
        self.study.stop = lambda: setattr(self, "_stopped", True)  # type: ignore[method-assign]

    def claim(self, params: Params) -> None:
        self._times_us.setdefault(key(params), math.inf)

    def ask(self) -> Params | None:
        for _ in range(_ATTEMPTS):
            if self._stopped:
                return None
            trial, params = self._suggestion()
            identity = key(params)
            if identity not in self._times_us and self._space.fits(params):
                self._times_us[identity], self._in_flight[identity] = math.inf, trial
                return params
            if identity in self._in_flight:
                self.study.tell(trial, state=TrialState.FAIL)
            else:
                self.study.tell(trial, self._times_us.get(identity, math.inf))
        return self._stand_in()

    def tell(
        self,
        params: Params,
        time_us: float | None,
        stage_times_us: Mapping[str, float] = MappingProxyType({}),
    ) -> None:
        if self._space.violation(params):
            return
        value = self._times_us[key(params)] = time_us or math.inf
        if trial := self._in_flight.pop(key(params), None):
            self.study.tell(trial, value)
        else:
            ranges = {name: self._ranges[name] for name in params}
            self.study.add_trial(optuna.create_trial(value=value, params=dict(params), distributions=ranges))

    def _suggestion(self) -> tuple[optuna.Trial, Params]:
        try:
            with quiet():
                trial = self.study.ask()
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
        return trial.suggest_int(name, own.low, own.high, step=own.step, log=own.log)

    def _stand_in(self) -> Params | None:
        """Of values that the sampler has chosen, so that a grid or a fixed parameter still holds."""
        chosen = (
            replace(
                one, values=tuple(filter(self._proposed[one.name].__contains__, one.values)) or one.values
            )
            for one in self._space.parameters
        )
        params = Untried(replace(self._space, parameters=list(chosen)), self._times_us, self._rng).at_random()
        if params:
            self.claim(params)
        return params


def _new_locks(sampler: BaseSampler) -> dict[int, Any]:
    """For `deepcopy`, which cannot copy the locks that some samplers hold."""
    locks: dict[int, Any] = {}
    for value in vars(sampler).values():
        if isinstance(value, BaseSampler):
            locks |= _new_locks(value)
        elif isinstance(value, type(threading.Lock())):
            locks[id(value)] = threading.Lock()
    return locks
