"""A space in Optuna's terms: each parameter is the position of its value among the allowed ones."""

from collections.abc import Mapping
from typing import Any

from optuna import Trial
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from tuner.kernels.core.space import Parameter, Params, Space


class Distributions(dict[str, BaseDistribution]):
    """Never changed, so shared between trials: copying them is most of the cost of `Study.add_trial`."""

    def __deepcopy__(self, memo: object) -> "Distributions":
        return self


def is_choice(parameter: Parameter) -> bool:
    """Whether the values have no order."""
    return isinstance(parameter.values[0], str)


class Axes:
    def __init__(self, space: Space) -> None:
        self._space = space
        # Two forms may give one name different values, while a name in a study has one distribution.
        self._parameters = {"/".join((*p.forms, p.name)): p for p in space.parameters}
        self.distributions = {label: _distribution(p) for label, p in self._parameters.items()}
        self._by_form: dict[str | None, Distributions] = {}

    def of_form(self, form: str | None) -> Distributions:
        if form not in self._by_form:
            active = self._space.active(form)
            self._by_form[form] = Distributions(
                {label: self.distributions[label] for label, p in self._parameters.items() if p in active}
            )
        return self._by_form[form]

    def encode(self, params: Params) -> dict[str, int] | None:
        """None if `params` has other names or values than the space, as a stored result may."""
        active = [(label, self._parameters[label]) for label in self.of_form(params.get("form"))]
        try:
            positions = {label: p.values.index(params[p.name]) for label, p in active}
        except (KeyError, ValueError):
            return None
        return positions if len(positions) == len(params) else None

    def decode(self, positions: Mapping[str, int]) -> Params:
        return {
            p.name: p.values[positions[label]] for label, p in self._parameters.items() if label in positions
        }

    def suggest(self, trial: Trial) -> Params:
        """The configuration that the study's sampler gives `trial`."""
        form = self._suggest(trial, "form") if "form" in self._parameters else None
        return {self._parameters[label].name: self._suggest(trial, label) for label in self.of_form(form)}

    def _suggest(self, trial: Trial, label: str) -> Any:
        parameter = self._parameters[label]
        count = len(parameter.values)
        if is_choice(parameter):
            return parameter.values[trial.suggest_categorical(label, range(count))]
        return parameter.values[trial.suggest_int(label, 0, count - 1)]


def _distribution(parameter: Parameter) -> BaseDistribution:
    count = len(parameter.values)
    return CategoricalDistribution(range(count)) if is_choice(parameter) else IntDistribution(0, count - 1)
