"""Gathers what a report or an export is about: each device's results, with their networks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from tuner.db.devices import device_label, matching_devices, networks_of
from tuner.db.model_timing import ModelTiming, model_key, model_outline
from tuner.db.network_names import labelled, network_labels
from tuner.db.queries import Evidence
from tuner.db.store import Store
from tuner.kernels.core.layer import DTYPES, LAYOUTS, Layer, one_of
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.network import Network, distinct
from tuner.kernels.core.problem import Problem
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import loaded_names
from tuner.paths import file_labels
from tuner.results.layers import LayerResult, Result, StepResult, in_order, layer_results, step_results
from tuner.results.lower_bounds import Share, bound_shares


@dataclass(frozen=True, kw_only=True)
class Scope:
    """A scope says which results count. An empty list leaves nothing out."""

    device: str | None = None
    sets: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    layouts: Sequence[str] = ()
    methods: Sequence[str] = ()
    limits: Limits = field(default_factory=Limits)


@dataclass(frozen=True)
class DeviceResults:
    """One device's layers and steps carry their names here, and include its networks' unmeasured ones.

    The networks bear their labels, so no report or export sees the folders in their stored names.
    """

    target: Target
    label: str
    limits: Limits
    methods: Sequence[str]
    by_layer: Sequence[LayerResult]
    networks: Sequence[Network]
    stored_rule: Mapping[str, Any]
    peak_rates: Mapping[str, float] = field(default_factory=dict)
    by_step: Sequence[StepResult] = ()  # of the models that were tuned as they run, the costliest first
    models: Sequence[ModelTiming] = ()

    @cached_property
    def by_problem(self) -> list[Result]:
        return [*self.by_step, *self.by_layer]

    @cached_property
    def result_of(self) -> dict[Problem, Result]:
        return {result.problem: result for result in self.by_problem}

    @property
    def noun(self) -> str:
        """Where there are steps, a layer counts as one."""
        return "step" if self.by_step else "layer"

    @cached_property
    def parts(self) -> list["DeviceResults"]:
        """Returns the steps with their models, and then the layers with their networks, if there are any.

        A model may have been tuned both ways, so the times of the two parts must not be added up.
        """
        convolutions = (one for one in self.by_step if one.step.layer)
        methods = in_order(method for one in convolutions for method in one.entries)
        models = [one for one in self.networks if one.steps]
        steps = replace(self, by_layer=(), networks=models, methods=methods)
        layers = replace(
            self, by_step=(), networks=[one for one in self.networks if not one.steps], models=()
        )
        return [part for part in (steps, layers) if part.by_problem] if self.by_step else [self]

    @cached_property
    def timings(self) -> dict[str, ModelTiming]:
        """Maps the name of each model that was timed whole to that timing. A table has only its own names."""
        if not self.networks:
            return {one.name: one for one in self.models}
        by_key = {one.key: one for one in self.models}
        by_outline = {(one.name, one.outline): one for one in self.models}
        return {
            one.name: timing
            for one in self.networks
            if (
                timing := by_key.get(model_key(one.steps))
                or by_outline.get((one.name, model_outline(one.steps)))
            )
        }

    @cached_property
    def lower_bounds(self) -> dict[Problem, Share]:
        """These are worked out on first use, since each takes a plan to be made."""
        return bound_shares(self.by_layer, self.target, self.peak_rates)

    @cached_property
    def origin_labels(self) -> dict[str, str]:
        """Maps the path of each database that a result was merged from to what reports call it."""
        trials = (entry.trial for result in self.by_problem for entry in result.entries.values())
        return file_labels(sorted({trial.origin for trial in trials if trial}))


def gather(store: Store, scope: Scope) -> list[DeviceResults]:
    """Leaves out a device that has nothing within the scope."""
    chosen = matching_devices(store.targets(), scope.device)
    return results_from(store, scope, {target: store.evidence(target) for target in chosen})


def results_from(
    store: Store, scope: Scope, evidence: Mapping[Target, Sequence[Evidence]], *, exact: bool = False
) -> list[DeviceResults]:
    """Works as `gather` does, for a caller that chooses the devices and drivers itself.

    With `exact`, a model's timing counts only if it is of that very driver.
    """
    dtypes = [one_of("type", dtype, DTYPES) for dtype in scope.dtypes] or list(DTYPES)
    layouts = [one_of("layout", layout, LAYOUTS) for layout in scope.layouts] or list(LAYOUTS)
    targets, networks = store.targets(), store.networks()
    labels, networks = network_labels([one.name for one in networks]), labelled(networks, scope.sets)
    members = {layer for network in networks for layer in network.problems}

    def wanted(problem: Problem) -> bool:
        layout = problem.layout if isinstance(problem, Layer) else "nhwc"
        return problem.dtype in dtypes and layout in layouts and (problem in members or not scope.sets)

    networks = [
        replace(one, layers=tuple(filter(wanted, one.layers)), steps=tuple(filter(wanted, one.steps)))
        for one in networks
    ]
    seen = (method for found in evidence.values() for one in found[:1] for method in one.own)
    known = in_order([*loaded_names(), *seen])
    methods = in_order(one_of("method", method, known) for method in scope.methods)
    devices = []
    for target, stored in evidence.items():
        if known_of := {one.problem: one for one in stored if wanted(one.problem)}:
            own = [
                one for one in networks_of(target, networks) if not known_of.keys().isdisjoint(one.problems)
            ]
            for problem in distinct(problem for network in own for problem in network.problems):
                known_of[problem] = replace(
                    known_of.get(problem) or Evidence(problem, target), problem=problem
                )
            found = layer_results(known_of.values(), target, scope.limits, methods)
            steps = step_results(known_of.values(), target, scope.limits, methods)
            steps.sort(key=lambda one: one.spent_us, reverse=True)
            label, rule = device_label(target, targets), store.rule(target, scope.limits.fast_math)
            shown, peak_rates = list(found[0].entries if found else methods), store.peak_rates(target)
            timings = store.model_timings(target, scope.limits, exact=exact)
            models = [replace(one, name=labels.get(one.name, one.name)) for one in timings]
            devices.append(
                DeviceResults(target, label, scope.limits, shown, found, own, rule, peak_rates, steps, models)
            )
    return devices
