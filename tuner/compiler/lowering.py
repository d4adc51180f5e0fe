"""The launches of each step of a model, with the method that a table chooses for each layer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tuner.compiler.precision import stored_elements
from tuner.kernels.core.layer import Layer
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.kernels.steps.step import Launches, Lowering, Step
from tuner.kernels.steps.view import Storage
from tuner.table.table import Table


class LoweredStep(NamedTuple):
    step: Step
    launches: Launches
    elements: Mapping[Storage, str]  # the stored type of each of the model's tensors
    work: str  # what it does, in a few words
    choice: tuple[Layer, str] | None = None  # its layer, and whether that was measured, predicted or default


def lowered(steps: Sequence[Step], table: Table) -> list[LoweredStep]:
    only_direct = Table(replace(table.target, set_aside=()), methods=("direct",))
    elements = stored_elements(steps)
    lowering = Lowering(
        table.target, elements, lambda layer, direct: (only_direct if direct else table).lookup(layer)
    )

    def lower(step: Step) -> LoweredStep:
        launches, layer = step.source.launches(step, lowering), step.source.layer
        work = f"{launches.method} {step.source.description(step)}".strip()
        choice = (layer, table.lookup(layer).source) if layer and launches.method else None
        return LoweredStep(step, launches, elements, work, choice)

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
