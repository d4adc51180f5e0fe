"""Keeps a layer's weights in one packing at all of a model's sizes, so that the sizes can share them."""

from tuner.compiler.choosing import APART
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.stored_params import params_today, plan_today
from tuner.kernels.steps.step import Step
from tuner.kernels.weights.sharing import packing_digest
from tuner.table.choice import Choice
from tuner.table.table import Table

_PAIRED = "paired"  # stands for the packing of a pair, which reads its weights as they are given


class Packings:
    """Remembers how each convolution's weights are packed at the sizes of one model so far."""

    def __init__(self) -> None:
        self._choices: dict[object, dict[str, Choice]] = {}  # by the weights, and then by their packing

    def held(self, step: Step, choice: Choice, table: Table) -> Choice:
        """A choice that was measured stands. A guess gives way to one that packs as an earlier size does."""
        layer, target = step.source.layer, table.target
        if not layer or step.retries or choice == APART:
            return choice
        earlier = self._choices.setdefault((step.name, layer.weight_shape, layer.dtype), {})
        paired = not step.source.input
        own = _PAIRED if paired else packing_digest(make_plan(layer, choice.method, choice.params, target))
        if earlier and own not in earlier and choice.source != "measured":
            if paired:
                return APART
            for packing, other in earlier.items():
                params = params_today(layer, other.method, other.params, target)
                plan = plan_today(layer, other.method, params, target) if params else None
                if (
                    params
                    and plan
                    and packing_digest(plan) == packing
                    and table.limits.has_room(plan.workspace_bytes)
                ):
                    return Choice(method=other.method, params=params, source=choice.source)
        earlier.setdefault(own, choice)
        return choice
