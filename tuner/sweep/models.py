"""What a sweep does for a model besides tuning its steps: it lists them first, and times it whole last."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from tuner.compiler.choosing import APART, ModelProblems, choice_text, choose, faster_in_f32, for_models
from tuner.compiler.graph.builder import Graph
from tuner.compiler.passes import final_steps
from tuner.compiler.precision import half_convolutions
from tuner.db.store import Store
from tuner.errors import Status
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.network import Network, distinct
from tuner.kernels.core.problem import StepProblem
from tuner.kernels.core.target import Target
from tuner.kernels.steps.joining import can_join
from tuner.kernels.steps.step import Step
from tuner.sweep.finals.whole_model import WholeModel
from tuner.sweep.settings import Settings
from tuner.table.choice import Choice
from tuner.table.table import Table, untuned_table

_MOST_S, _LEAST_S = 8.0, 1.0  # for timing one model
_SHARE = 0.06  # of a time budget, for timing all of them
_WEIGHTS_PER_S = 1e7  # of a model whose rival plans are made and loaded, which comes on top of that
_JOINING_S = 8.0  # to join and build those plans, on a device that does so
_LOADING_SHARE = 0.2  # of a time budget, at most
_TRIALS_OF_A_TYPE = 4  # for each method, before a convolution is given f16 or f32


class NamedGraph(NamedTuple):
    name: str  # of its network in the database
    graph: Graph


class ModelSweep:
    """It must be made before the sweep, since it notes how each device runs the models until then."""

    def __init__(
        self, models: Sequence[NamedGraph], targets: Sequence[Target], store: Store, settings: Settings
    ) -> None:
        self._models, self._store, self._limits = models, store, settings.limits
        self._before = {one.identity: _present_table(store, one, self._limits) for one in targets if models}
        self._in_f32: dict[tuple[object, str], list[int]] = {}  # by device and model
        self._networks: list[Network] = []
        shared_s = _SHARE * settings.time_s / max(len(models), 1) if settings.time_s else _MOST_S
        self._each_s = max(min(shared_s, _MOST_S), _LEAST_S)
        self._building_s = self._each_s if settings.time_s else None
        layers = filter(None, (step.source.layer for _, graph in models for step in graph.steps))
        loading_s = sum(math.prod(layer.weight_shape) for layer in layers) / _WEIGHTS_PER_S
        loading_s += _JOINING_S * len(models) * any(map(can_join, targets))
        self._loading_s = min(loading_s, _LOADING_SHARE * (settings.time_s or 0))

    @property
    def timing_s(self) -> float:
        """Returns the time to set aside for timing the models whole."""
        return self._each_s * len(self._models) + self._loading_s

    def in_both_types(self) -> list[StepProblem]:
        """Lists each half convolution beside its twin in f32, the largest first, for a few trials.

        An H100 needs no such trials. Its matrix units take three times as long over float32.
        """
        found = []
        tables = (for_models(one) for one in self._before.values() if not can_join(one.target))
        for table, (_, graph) in product(tables, self._models):
            steps = final_steps(graph, table.target)
            if numbers := [number for same in half_convolutions(steps) for number in same]:
                both = ModelProblems.in_both_types(steps, table.target)
                found += [_started(one.steps[at], one, [table]) for at in numbers for one in both]
        found.sort(key=lambda one: -one.operations)
        return [replace(one, most_trials=_TRIALS_OF_A_TYPE) for one in distinct(found)]

    def settle_steps(self) -> list[StepProblem]:
        """Gives each convolution a type by the stored times, then stores and returns the models' steps.

        Devices may differ in those types, and in the pairs that they could run.
        """
        listed: dict[str, list[StepProblem]] = {name: [] for name, _ in self._models}
        for identity, before in self._before.items():
            present = _present_table(self._store, before.target, self._limits)
            tables = for_models(before), for_models(present)
            for name, graph in self._models:
                steps = final_steps(graph, before.target)
                self._in_f32[identity, name] = faster_in_f32(steps, present)
                model, known = ModelProblems(steps, before.target, self._in_f32[identity, name]), listed[name]
                own = [_started(step, model, tables) for step in model.of]
                starts = {one: one.starts for one in own}
                listed[name] = [replace(one, starts=one.starts + starts.pop(one, ())) for one in known]
                listed[name] += [one for one in own if one in starts]
        self._networks = [Network(name, (), steps=tuple(steps)) for name, steps in listed.items()]
        for network in self._networks:
            self._store.add_network(network)
        found = distinct(step for network in self._networks for step in network.steps)
        return sorted(found, key=lambda one: -one.count * one.operations)

    def to_time(self, after: Table) -> Iterator[WholeModel]:
        target = after.target
        before = self._before.get(target.identity) or untuned_table(target, self._limits)
        for (name, graph), network in zip(self._models, self._networks, strict=True):
            failed = {(step, text) for step in distinct(network.steps) for text in self._failed(target, step)}
            in_f32 = self._in_f32.get((target.identity, name), ())
            yield WholeModel(name, graph, in_f32, before, after, failed, self._each_s, self._building_s)

    def _failed(self, target: Target, step: StepProblem) -> Iterator[str]:
        past = self._store.past(target, step, dict(step.starts))
        for trial in (trial for own in past.trials.values() for trial in own):
            if trial.status(self._limits) is not Status.OK or trial.uuid in past.failures:
                yield choice_text(Choice(method=trial.method, params=trial.params))


def _started(step: Step, model: ModelProblems, tables: Sequence[Table]) -> StepProblem:
    """Returns its problem, which starts from what these tables would run. The first is from before."""
    problem, choices = model.of[step], (choose(step, model, table) for table in tables)
    starts = tuple((one.method, one.params) for one in choices if one != APART)
    return replace(problem, starts=starts, is_new=problem not in tables[0].steps)


def _present_table(store: Store, target: Target, limits: Limits) -> Table:
    """Returns the table that `tuner run` would take."""
    if any(one.model == target.model for one in store.targets()):
        return Table.from_store(store, target, limits)
    return untuned_table(target, limits)
