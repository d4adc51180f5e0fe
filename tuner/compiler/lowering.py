"""The launches of each step of a model, with the method that a table chooses for each layer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from tuner.compiler.plainer import DIRECT_RETRY
from tuner.compiler.precision import rounded_weights, stored_elements
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.tensor import ELEMENTS
from tuner.kernels.core.watchdog import at_speed, in_short_launches
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.kernels.steps.launches import Launches, bare_launches, convolution_launches, formula_launches
from tuner.kernels.steps.pair import pair_launches
from tuner.kernels.steps.steps import Apply, Conv, Reduction, Step
from tuner.kernels.steps.view import Storage
from tuner.table.choice import Choice
from tuner.table.table import Table


class LoweredStep(NamedTuple):
    step: Step
    launches: Launches
    elements: Mapping[Storage, str]  # the stored type of each of the model's tensors
    work: str  # what it does, in a few words
    choice: tuple[Layer, str] | None = None  # its layer, and whether that was measured, predicted or default


def lowered(steps: Sequence[Step], table: Table) -> list[LoweredStep]:
    target, elements = table.target, stored_elements(steps)
    only_direct = Table(replace(target, set_aside=()), methods=("direct",))

    @cache
    def chosen(layer: Layer, direct: bool) -> tuple[Choice, Plan]:
        choice = (only_direct if direct else table).lookup(layer)
        return choice, at_speed(
            make_plan(layer, choice.method, choice.params, target), choice.time_us, target
        )

    def lower(step: Step) -> LoweredStep:
        if not isinstance(conv := step.source, Conv):
            found = formula_launches(step, elements, target)
            found = found._replace(plan=in_short_launches(found.plan, target))
            return LoweredStep(step, found, elements, _work(step))
        if step.before:
            found = _rounded(pair_launches(step, step.before, conv, elements, target), conv.layer)
            return LoweredStep(step, found, elements, f"{_work(step.before)}, then {_work(step)}")
        choice, plan = chosen(conv.layer, step.retries == DIRECT_RETRY)
        found = (
            bare_launches(step, conv, plan)
            if step.retries
            else convolution_launches(step, conv, plan, elements)
        )
        work = f"{choice.method} {_work(step)}"
        return LoweredStep(step, _rounded(found, conv.layer), elements, work, (conv.layer, choice.source))

    return list(map(lower, steps))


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


def _rounded(launches: Launches, layer: Layer) -> Launches:
    weights = rounded_weights(launches.values["weights"], ELEMENTS[layer.dtype])
    return launches._replace(values={**launches.values, "weights": weights})


def _work(step: Step) -> str:
    if isinstance(step.source, Conv):
        return step.source.layer.describe().removesuffix(f" {step.source.layer.dtype} nhwc bias")
    if isinstance(step.source, Reduction):
        return f"{step.out.size:,} {'sums' if step.source.operation == 'add' else 'maxima'}"
    operations = dict.fromkeys(term.operation for term in step.formula.terms if isinstance(term, Apply))
    return f"{step.out.size:,} elements: {', '.join(operations) or 'copy'}"
