"""Which steps of an f16 model must stay in float32 for it to be accurate on a sample of real input."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tuner.compiler.precision import stored_elements
from tuner.device.opencl.loaded_model import LoadedModel
from tuner.kernels.core.operands import Array
from tuner.kernels.steps.convolution.weights import rounded_weights
from tuner.kernels.steps.model_plan import ModelPlan, StepPlan
from tuner.kernels.steps.step import Step
from tuner.model.errors import relative_error, worst_part

TOLERANCE = 5e-3  # of each output on the sample, which leaves other inputs room under 1e-2
_AIM = 0.8 * TOLERANCE  # since the errors of the steps only roughly add up


def sensitive_steps(
    steps: Sequence[Step],
    feed: Mapping[str, Array],
    load: Callable[[Collection[str]], tuple[ModelPlan, LoadedModel]],
) -> list[str]:
    """Returns their names, the worst first. `load` loads the model with the named steps in float32.

    A step's own error is that of a float32 run in which only its weights and its output are rounded.
    """
    elements = stored_elements(steps)
    stores = {
        one.name for one in steps if elements[one.out.storage] == "float16" and not one.out.storage.name
    }
    weighs = {one.name for one in steps if one.source.layer and one.source.layer.dtype == "f16"}
    costs = dict.fromkeys((one.name for one in steps if one.name in stores | weighs), 0.0)
    plan, loaded = load(costs)
    names = list(plan.outputs)
    exact = loaded.run(feed, names)
    for number, step in enumerate(plan.steps):
        if step.name in costs:
            changed = _with_half_weights(step) if step.name in weighs else step
            outputs = loaded.run_rounding(feed, number, changed, rounds_output=step.name in stores)
            costs[step.name] += _error(outputs, exact) ** 2
    del plan, loaded
    order = sorted(costs, key=lambda name: -costs[name])
    count = int((np.cumsum([costs[name] for name in reversed(order)]) > _AIM**2).sum())
    while count < len(order) and _error(load(order[:count])[1].run(feed, names), exact) > TOLERANCE:
        count += 1 + count // 2
    return order[:count]


def _error(outputs: Sequence[Array], exact: Sequence[Array]) -> float:
    """Returns the error of the worst output, over the elements that should be finite.

    A part of an output may be twice as far off as the whole.
    """
    pairs = [(np.where(np.isfinite(x), y, x), x) for y, x in zip(outputs, exact, strict=True)]
    errors = [error for pair in pairs for error in (relative_error(*pair), worst_part(*pair).error / 2)]
    return math.inf if math.isnan(sum(errors)) else max(errors)


def _with_half_weights(step: StepPlan) -> StepPlan:
    values = {
        name: rounded_weights(one, "float16").astype(one.dtype) if name.endswith(" weights") else one
        for name, one in step.values.items()
    }
    return replace(step, values=values)
