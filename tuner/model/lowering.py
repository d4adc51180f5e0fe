"""The method and the plan of each layer of a model."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from tuner.device.opencl.cache import ProgramCache
from tuner.device.opencl.executor import Executor
from tuner.device.prebuild import prebuild
from tuner.device.proof import choices, first_working, prove
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.plan import Plan, Program
from tuner.kernels.core.watchdog import at_speed
from tuner.kernels.methods import METHOD_NAMES, make_plan
from tuner.kernels.operators.model_plan import ModelPlan
from tuner.model.graph.builder import Graph
from tuner.model.planning import LayerPlans, final_steps, plan_model, tuned_layers
from tuner.table.choice import Choice
from tuner.table.table import Table


def plan_for(graph: Graph, table: Table, executor: Executor | None) -> ModelPlan:
    """For the table's device. Without an executor on that device, nothing can be checked."""
    steps = final_steps(graph, table.target)
    chosen = _choose(table, tuned_layers(steps), executor)
    paced = {
        layer: (method, at_speed(plan, chosen[layer].time_us, table.target))
        for layer, (method, plan) in _layer_plans(chosen, table).items()
    }
    plan = plan_model(graph, steps, paced, table.target)
    return replace(plan, sources=tuple(choice.source for choice in chosen.values()))


def by_shape(table: Table) -> Table:
    """A result for a layer also serves, as a prediction, the same layer with another bias or activation.

    A user's methods are left out, since a formula cannot be fused into their kernels.
    """
    if table.own:
        table = table.limited_to([m for m in table.methods if m not in table.own] or METHOD_NAMES)
    measured = {
        replace(layer, bias=True, activation=None): [
            replace(one, plan_hash="", source="predicted") for one in found
        ]
        for layer, found in table.measured.items()
        if not layer.quantised
    }
    return replace(table, measured=measured | dict(table.measured))


def _choose(table: Table, layers: Iterable[Layer], executor: Executor | None) -> dict[Layer, Choice]:
    """With an executor, a choice that no sweep checked is checked on a sample, once for each device."""
    offered = {layer: table.lookup(layer) for layer in layers}
    if executor is None:
        return offered
    cache, unchecked = ProgramCache(table.target), {}
    for layer, (_, plan) in _layer_plans(offered, table).items():
        if (
            not (offered[layer].checked and plan.has_digest(offered[layer].plan_hash))
            and _mark(table, plan) not in cache
        ):
            unchecked[layer] = plan
    prebuild(executor, [program for plan in unchecked.values() for program in plan.programs])

    def attempt(layer: Layer, choice: Choice, plan: Plan) -> None:
        prove(executor, layer, plan, table.limits, choice.method, whole=False)
        cache.put(_mark(table, plan), b"passed")

    return offered | {
        layer: first_working(table, layer, choices(table, layer), partial(attempt, layer))
        for layer in unchecked
    }


def _layer_plans(chosen: dict[Layer, Choice], table: Table) -> LayerPlans:
    return {
        layer: (one.method, make_plan(layer, one.method, one.params, table.target))
        for layer, one in chosen.items()
    }


def _mark(table: Table, plan: Plan) -> Program:
    """The key under which the cache of programs remembers that the plan passed."""
    return Program(f"checked {plan.digest}", repr(table.limits))
