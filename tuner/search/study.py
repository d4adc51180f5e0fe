"""One method's search on one layer: an in-memory Optuna study, driven by ask and tell."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType

import optuna
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import TrialState

from tuner.kernels.core.layer import one_of
from tuner.kernels.core.space import Params, Space, key
from tuner.search.axes import Axes
from tuner.search.result import Key
from tuner.search.samplers import STAGE_TIMES, Exhausted, ExhaustiveSampler, GuidedSampler, RandomSampler
from tuner.search.studies import quiet
from tuner.search.untried import Untried

SAMPLERS = ("guided", "tpe", "random", "exhaustive")

_TPE_ATTEMPTS = 3  # TPE knows no constraints and repeats itself; after these, a random point stands in


class Search:
    """Proposes each valid configuration of `space` at most once. The same calls give the same proposals.

    `warm_starts` gives winners from elsewhere, the most promising first; they need not be valid here. Only
    the guided sampler calls it, and does so again as the search goes.
    """

    def __init__(
        self,
        space: Space,
        *,
        sampler: str = "guided",
        seed: int = 0,
        warm_starts: Callable[[], Sequence[Params]] = tuple,
    ) -> None:
        self._space = space
        self._axes = Axes(space)
        self._times_us: dict[Key, float] = {}  # infinite while in flight, and after a failure
        self._in_flight: dict[Key, optuna.Trial] = {}
        self._untried = Untried(space, self._times_us, random.Random(seed))
        self._exhausted = False
        own = _sampler(one_of("sampler", sampler, SAMPLERS), self._axes, space, seed, warm_starts)
        with quiet():
            self.study = optuna.create_study(sampler=own, direction="minimize")

    def claim(self, params: Params) -> None:
        """Never propose `params`: the caller is running it, and will tell its result."""
        positions = self._axes.encode(params)
        if positions is not None and key(params) not in self._times_us:
            self.study.enqueue_trial(positions)
            trial = self.study.ask()
            self._launch(self._axes.suggest(trial), trial)

    def ask(self) -> Params | None:
        """A valid configuration that is neither tried nor in flight, or None if there is none."""
        if self._exhausted:
            return None
        for _ in range(_TPE_ATTEMPTS):
            trial = self.study.ask()
            try:
                params = self._axes.suggest(trial)
            except Exhausted:
                self.study.tell(trial, state=TrialState.FAIL)
                self._exhausted = True
                return None
            identity = key(params)
            if identity not in self._times_us and self._space.fits(params):
                self._launch(params, trial)
                return params
            if identity in self._times_us and identity not in self._in_flight:
                self.study.tell(trial, self._times_us[identity])
                continue
            self.study.tell(trial, state=TrialState.FAIL)
            repaired = self._space.nearest(params)
            if repaired is not None and key(repaired) not in self._times_us:
                self.claim(repaired)
                return repaired
        stand_in = self._untried.at_random()
        if stand_in is None:
            self._exhausted = True
        else:
            self.claim(stand_in)
        return stand_in

    def tell(
        self,
        params: Params,
        time_us: float | None,
        stage_times_us: Mapping[str, float] = MappingProxyType({}),
    ) -> None:
        """Record a result, asked for or not; None is a failure. A later result replaces an earlier one.

        A configuration with other names or values than the space has is ignored.
        """
        positions = self._axes.encode(params)
        if positions is None:
            return
        # A failure is an endless run and not a failed trial, which Optuna's samplers would overlook.
        value = float(time_us) if time_us is not None and time_us > 0 else math.inf
        stages = {stage: float(us) for stage, us in stage_times_us.items() if 0 < us < math.inf}
        identity = key(params)
        self._times_us[identity] = value
        if trial := self._in_flight.pop(identity, None):
            trial.set_user_attr(STAGE_TIMES, stages)
            self.study.tell(trial, value)
        else:
            stored = optuna.create_trial(value=value, user_attrs={STAGE_TIMES: stages})
            # Set afterwards, since create_trial would copy the distributions.
            stored.params, stored.distributions = positions, self._axes.of_form(params.get("form"))
            self.study.add_trial(stored)

    def _launch(self, params: Params, trial: optuna.Trial) -> None:
        self._times_us[key(params)] = math.inf
        self._in_flight[key(params)] = trial


def _sampler(
    name: str, axes: Axes, space: Space, seed: int, warm_starts: Callable[[], Sequence[Params]]
) -> BaseSampler:
    if name == "guided":
        return GuidedSampler(space, axes, seed, warm_starts)
    if name == "tpe":
        return TPESampler(seed=seed % 2**32)
    return (RandomSampler if name == "random" else ExhaustiveSampler)(space, axes, seed)
