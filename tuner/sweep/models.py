"""What a sweep does for a model besides tuning its steps: it lists them first, and times it whole last."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tuner.compiler.choosing import APART, ModelProblems, choice_text, choose, for_models
from tuner.compiler.graph.builder import Graph
from tuner.compiler.passes import final_steps
from tuner.db.store import Store
from tuner.errors import Status
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.network import Network
from tuner.kernels.core.problem import StepProblem
from tuner.kernels.core.target import Target
from tuner.sweep.finals.whole_model import WholeModel
from tuner.sweep.settings import Settings
from tuner.table.choice import Choice
from tuner.table.table import Table, untuned_table

_MOST_S, _LEAST_S = 8.0, 1.0  # for timing one model
_SHARE = 0.06  # of a time budget, for timing all of them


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
        self.networks = [Network(name, (), steps=self._steps(graph)) for name, graph in models]
        shared_s = _SHARE * settings.time_s / max(len(models), 1) if settings.time_s else _MOST_S
        self._each_s = max(min(shared_s, _MOST_S), _LEAST_S)

    @property
    def timing_s(self) -> float:
        """Returns the time to set aside for timing the models whole."""
        return self._each_s * len(self._models)

    def to_time(self, after: Table) -> Iterator[WholeModel]:
        target = after.target
        before = self._before.get(target.identity) or untuned_table(target, self._limits)
        for (name, graph), network in zip(self._models, self.networks, strict=True):
            failed = {(step, text) for step in set(network.steps) for text in self._failed(target, step)}
            yield WholeModel(name, graph, before, after, failed, self._each_s)

    def _steps(self, graph: Graph) -> tuple[StepProblem, ...]:
        """Devices may differ in the pairs that they could run."""
        found: dict[StepProblem, StepProblem] = {}
        listed: list[StepProblem] = []
        for table in map(for_models, self._before.values()):
            model = ModelProblems(final_steps(graph, table.target), table.target)
            listed += [problem for problem in model.of.values() if problem not in found]
            for step, problem in model.of.items():
                known, choice = found.setdefault(problem, problem), choose(step, model, table)
                if choice != APART and (choice.method, choice.params) not in known.starts:
                    found[problem] = replace(known, starts=(*known.starts, (choice.method, choice.params)))
        return tuple(replace(problem, starts=found[problem].starts) for problem in listed)

    def _failed(self, target: Target, step: StepProblem) -> Iterator[str]:
        past = self._store.past(target, step, dict(step.starts))
        for trial in (trial for own in past.trials.values() for trial in own):
            if trial.status(self._limits) is not Status.OK or trial.uuid in past.failures:
                yield choice_text(Choice(method=trial.method, params=trial.params))


def _present_table(store: Store, target: Target, limits: Limits) -> Table:
    """Returns the table that `tuner run` would take."""
    if any(one.model == target.model for one in store.targets()):
        return Table.from_store(store, target, limits)
    return untuned_table(target, limits)
