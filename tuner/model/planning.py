"""From a graph to one plan."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tuner.errors import InputError
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import format_size
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import ITEM_BYTES, Buffer, Launch, Plan
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ELEMENTS
from tuner.kernels.core.watchdog import in_short_launches
from tuner.kernels.operators.launches import Launches, convolution_launches, formula_launches
from tuner.kernels.operators.model_plan import ModelPlan, StepPlan
from tuner.kernels.operators.pair import pair_launches
from tuner.kernels.operators.steps import Apply, Conv, Reduction, Step
from tuner.kernels.operators.view import Storage
from tuner.model.fusion import fuse, in_memory_order, needed
from tuner.model.graph.builder import Graph
from tuner.model.memory import Lifetime, most_alive_bytes, share
from tuner.model.pairing import pair

LayerPlans = Mapping[Layer, tuple[str, Plan]]  # each layer's method and plan

# A tensor this small stays float32 unless a convolution reads it. Sums and variances overflow in half.
_SMALL = 1 << 16


def final_steps(graph: Graph, target: Target) -> list[Step]:
    return pair([in_memory_order(step) for step in fuse(needed(graph.steps))], target)


def tuned_layers(steps: Sequence[Step]) -> list[Layer]:
    return [step.source.layer for step in steps if isinstance(step.source, Conv) and not step.before]


def plan_model(graph: Graph, steps: Sequence[Step], layers: LayerPlans, target: Target) -> ModelPlan:
    elements = _elements(steps, ELEMENTS[graph.dtype])
    launches = [_launches(step, layers, elements, target) for step in steps]
    ends = {
        view.storage: Buffer(f"{role} {name}", role, view.shape, view.storage.element)  # type: ignore[arg-type]
        for role, views in (("input", graph.inputs), ("output", graph.outputs))
        for name, view in views.items()
    }
    lifetimes: dict[Hashable, Lifetime] = {}
    for number, own in enumerate(launches):
        for storage in (one for one in own.tensors.values() if one not in ends):
            first = lifetimes[storage].first if storage in lifetimes else number
            lifetimes[storage] = Lifetime(first, number, storage.size * ITEM_BYTES[elements[storage]])
        for buffer in own.plan.buffers:
            if buffer.role == "workspace" and not buffer.image:
                lifetimes[number, buffer.name] = Lifetime(number, number, buffer.size_bytes)
    numbers, sizes_bytes = share(lifetimes)
    buffers = [Buffer(f"shared {n}", "workspace", (size,), "uint8") for n, size in enumerate(sizes_bytes)]
    homes = {key: buffers[number] for key, number in numbers.items()} | dict(ends.items())
    plan = ModelPlan(
        {name: ends[view.storage] for name, view in graph.inputs.items()},
        {name: ends[view.storage] for name, view in graph.outputs.items()},
        tuple(
            _placed(number, step, _work(step, layers), own, homes, ELEMENTS[graph.dtype])
            for number, (step, own) in enumerate(zip(steps, launches, strict=True))
        ),
        most_alive_bytes(lifetimes),
    )
    largest_bytes = max(buffer.size_bytes for buffer in plan.plan.buffers)
    if largest_bytes > target.max_buffer_bytes or plan.peak_bytes > target.global_memory_bytes:
        raise InputError(
            f"at this size it needs {format_size(plan.peak_bytes)}, and {format_size(largest_bytes)} in one "
            f"buffer; {target.name} has {format_size(target.global_memory_bytes)} and allows "
            f"{format_size(target.max_buffer_bytes)}"
        )
    return plan


def _elements(steps: Sequence[Step], element: str) -> dict[Storage, str]:
    convolved = {step.source.input for step in steps if isinstance(step.source, Conv) and not step.before}
    return {
        storage: storage.element or (element if storage in convolved or storage.size > _SMALL else "float32")
        for step in steps
        for storage in (step.out.storage, *step.reads)
    }


def _launches(step: Step, layers: LayerPlans, elements: Mapping[Storage, str], target: Target) -> Launches:
    if not isinstance(step.source, Conv):
        found = formula_launches(step, elements, target)
        return found._replace(plan=in_short_launches(found.plan, target))
    if step.before:
        return pair_launches(step, step.before, step.source, elements, target)
    return convolution_launches(step, step.source, layers[step.source.layer][1], elements)


def _placed(
    number: int, step: Step, work: str, launches: Launches, homes: Mapping[Hashable, Buffer], element: str
) -> StepPlan:
    """With the model's buffers in the place of the step's own."""
    buffers = {name: homes[storage] for name, storage in launches.tensors.items()}
    values = {
        name: _narrowed(one, element, step.name) if name == "weights" else one
        for name, one in launches.values.items()
    }
    for name, array in values.items():
        buffers[name] = Buffer(f"{number} {name}", "given", array.shape, array.dtype.name)
    for buffer in launches.plan.buffers:
        # Steps can share an image only if they need one of the same size.
        shared_image = buffer.image and buffer.role == "workspace"
        own = replace(buffer, name=f"{buffer.shape if shared_image else number} {buffer.name}")
        buffers.setdefault(buffer.name, homes.get((number, buffer.name), own))

    def renamed(launch: Launch) -> Launch:
        return replace(
            launch, args=tuple(buffers[arg].name if isinstance(arg, str) else arg for arg in launch.args)
        )

    plan = Plan(
        tuple(dict.fromkeys(buffers.values())),
        tuple(map(renamed, launches.plan.prepare)),
        tuple(map(renamed, launches.plan.run)),
    )
    return StepPlan(step.name, work, plan, {buffers[name].name: array for name, array in values.items()})


def _narrowed(weights: Array, element: str, name: str) -> Array:
    try:
        with np.errstate(over="raise"):
            rounded = np.ascontiguousarray(weights, element)
    except FloatingPointError:
        raise InputError(f"the weights of {name} are too large for {element}; run the model in f32") from None
    if element != "float16" or weights.size > _SMALL or weights.ndim != 4 or weights[0, 0].size == 1:
        return rounded
    # Neighbouring pixels are alike, so what counts most is each filter's sum. Its smallest weight has the
    # finest steps, and takes up what the rounding lost. Large layers average their errors out anyway.
    filters = rounded.reshape(-1, weights[0, 0].size).copy()
    smallest = np.arange(len(filters)), np.abs(filters).argmin(axis=1)
    filters[smallest] += (weights.astype(np.float32) - rounded).reshape(filters.shape).sum(axis=1)
    return filters.reshape(weights.shape)


def _work(step: Step, layers: LayerPlans) -> str:
    if isinstance(step.source, Conv):
        layer = step.source.layer
        shape = layer.describe().removesuffix(f" {layer.dtype} nhwc bias")
        return f"{_work(step.before, layers)}, then {shape}" if step.before else f"{layers[layer][0]} {shape}"
    if isinstance(step.source, Reduction):
        return f"{step.out.size:,} {'sums' if step.source.operation == 'add' else 'maxima'}"
    operations = dict.fromkeys(term.operation for term in step.formula.terms if isinstance(term, Apply))
    return f"{step.out.size:,} elements: {', '.join(operations) or 'copy'}"
