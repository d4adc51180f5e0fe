"""From a graph's steps to one plan, in which they share buffers."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tuner.compiler.graph.builder import Graph
from tuner.compiler.lowering import LoweredStep, lowered
from tuner.compiler.memory import Lifetime, share
from tuner.compiler.moments import moments_of
from tuner.compiler.passes import final_steps
from tuner.errors import InputError
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import format_size
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import ITEM_BYTES, Buffer, Role
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import round_up
from tuner.kernels.steps.constants import SEPARATE
from tuner.kernels.steps.joining import can_join
from tuner.kernels.steps.model_plan import FLAGS, OWN_CONSTANTS, OWN_FLAG, ModelPlan, StepPlan
from tuner.kernels.steps.operations import BYTE_TYPES
from tuner.kernels.steps.positions import WIDEST
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Storage
from tuner.table.table import Table

SPARE_ELEMENTS = 64  # after the output of a step that runs alone, where a write past its end shows


def tuned_layers(steps: Sequence[Step]) -> list[Layer]:
    return [step.source.layer for step in steps if step.source.layer and step.source.input]


def unchecked_plan(graph: Graph, table: Table) -> ModelPlan:
    return plan_model(graph, lowered(final_steps(graph, table.target), table), table.target)


def plan_model(graph: Graph, steps: Sequence[LoweredStep], target: Target) -> ModelPlan:
    """Raises InputError if the plan does not fit the device's memory."""
    inputs, outputs = (
        {view.storage: (name, view.shape, view.storage.element) for name, view in views.items()}
        for views in (graph.inputs, graph.outputs)
    )
    moments = list(moments_of([one.step for one in steps]) if can_join(target) else range(len(steps)))
    plan = _in_one_plan(steps, moments, inputs, outputs)
    if any(one.step.has_bytes for one in steps):
        said = (_why_in_floats(one.step, graph) for one in steps)
        labelled = (
            replace(one, dtype=one.dtype if why else "int8", in_floats=why)
            for one, why in zip(plan.steps, said, strict=True)
        )
        plan = replace(plan, steps=tuple(labelled))
    largest_bytes = max(buffer.size_bytes for buffer in plan.plan.buffers)
    if largest_bytes > target.max_buffer_bytes or plan.peak_bytes > target.global_memory_bytes:
        raise InputError(
            f"at this size it needs {format_size(plan.peak_bytes)}, and {format_size(largest_bytes)} in one "
            f"buffer; {target.name} has {format_size(target.global_memory_bytes)} and allows "
            f"{format_size(target.max_buffer_bytes)}"
        )
    return plan


def _why_in_floats(step: Step, graph: Graph) -> str:
    """Returns nothing for a step that runs in integers."""
    if layer := step.source.layer:
        return "" if layer.quantised else graph.in_floats.get(step.name, "it is not quantised")
    if all("float" not in formula.types for formula in step.formulas):
        return ""
    reads = any(view.type in BYTE_TYPES for formula in step.formulas for view in formula.views)
    if step.out.type in BYTE_TYPES:
        return "it computes in floats between 8-bit tensors" if reads else "it quantises floats"
    return "it dequantises" if reads else "it is not quantised"


def plan_alone(one: LoweredStep) -> ModelPlan:
    """Makes the step a model of its own, whose inputs are the tensors that it reads, in their order."""
    reads, written = enumerate(one.step.reads), one.step.out.storage
    out = Storage(written.size)  # apart from its inputs, since it may read another part of the same tensor
    one = one._replace(launches=one.launches._replace(tensors={**one.launches.tensors, "output": out}))
    inputs = {storage: (str(number), (storage.size,), one.elements[storage]) for number, storage in reads}
    return _in_one_plan([one], [0], inputs, {out: ("0", (out.size + SPARE_ELEMENTS,), one.elements[written])})


_Ports = Mapping[Storage, tuple[str, tuple[int, ...], str]]  # each one's name, shape and type


def _in_one_plan(
    steps: Sequence[LoweredStep], moments: Sequence[int], inputs: _Ports, outputs: _Ports
) -> ModelPlan:
    roles: tuple[tuple[Role, _Ports], ...] = (("input", inputs), ("output", outputs))
    homes: dict[Hashable, Buffer] = {
        storage: Buffer(f"{role} {name}", role, shape, element)
        for role, ports in roles
        for storage, (name, shape, element) in ports.items()
    }
    lifetimes: dict[Hashable, Lifetime] = {}
    for number, (own, now) in enumerate(zip(steps, moments, strict=True)):
        for storage in (one for one in own.launches.tensors.values() if one not in homes):
            first = lifetimes[storage].first if storage in lifetimes else now
            lifetimes[storage] = Lifetime(first, now, storage.size * ITEM_BYTES[own.elements[storage]])
        for buffer in own.launches.plan.buffers:
            if buffer.role == "workspace" and not buffer.image:
                lifetimes[number, buffer.name] = Lifetime(now, now, buffer.size_bytes)
    numbers, sizes_bytes = share(lifetimes)
    buffers = [Buffer(f"shared {n}", "workspace", (size,), "uint8") for n, size in enumerate(sizes_bytes)]
    homes |= {key: buffers[number] for key, number in numbers.items()}
    flags, starts = _flags_and_constants(steps)
    placed = [_placed(number, own, homes, flags, starts) for number, own in enumerate(steps)]
    return ModelPlan(
        {name: homes[storage] for storage, (name, _, _) in inputs.items()},
        {name: homes[storage] for storage, (name, _, _) in outputs.items()},
        tuple(
            _beside(one) if at and moments[at] == moments[at - 1] else one for at, one in enumerate(placed)
        ),
        tuple({own.problem.layer: own.choice.source for own in steps if own.problem.layer}.values()),
    )


def _flags_and_constants(steps: Sequence[LoweredStep]) -> tuple[Array, dict[int, int]]:
    """Returns the values of the buffer of flags, and where in it each guarded step's constants start."""
    pieces, starts = [np.zeros(round_up(1 + len(steps), WIDEST), np.float32)], {}
    for number, own in enumerate(steps):
        if any(OWN_FLAG in launch.args for launch in own.launches.plan.run):
            starts[number] = sum(map(len, pieces))
            pieces.append(own.launches.values["epilogue"])
    return np.concatenate(pieces), starts


def _placed(
    number: int, own: LoweredStep, homes: Mapping[Hashable, Buffer], flags: Array, starts: Mapping[int, int]
) -> StepPlan:
    """Puts the model's buffers in the place of the step's own."""
    plan, tensors, values = own.launches
    buffers = {name: homes[storage] for name, storage in tensors.items()}
    for name, array in values.items():
        own_name = _content_name(array) if name.startswith(SEPARATE) else f"{number} {name}"
        buffers[name] = Buffer(own_name, "given", array.shape, array.dtype.name)
    if number in starts:
        values = {**values, "epilogue": flags}
        buffers["epilogue"] = Buffer(FLAGS, "given", flags.shape, "float32")
    for buffer in plan.buffers:
        # Steps can share an image only if they need one of the same size.
        shared_image = buffer.image and buffer.role == "workspace"
        private = replace(buffer, name=f"{buffer.shape if shared_image else number} {buffer.name}")
        buffers.setdefault(buffer.name, homes.get((number, buffer.name), private))
    plan = plan.with_buffers(buffers, {OWN_FLAG: 1 + number, OWN_CONSTANTS: starts.get(number, 0)})
    values = {buffers[name].name: one for name, one in values.items()}
    dtype = (own.problem.layer or own.problem).dtype
    tuned, kind = own.choice.source == "measured", own.step.source.family(own.step)
    return StepPlan(own.step.name, own.work, plan, values, dtype, tuned, kind, _ranges(own.step))


def _beside(step: StepPlan) -> StepPlan:
    first, *others = step.plan.run
    return replace(step, plan=replace(step.plan, run=(replace(first, follows=False), *others)))


def _ranges(step: Step) -> str:
    lookups = (one for formula in step.formulas for view in formula.views for one in view.lookups if one.size)
    said = (f"{one.table.name or 'a computed one'} must be under {one.size:,}" for one in lookups)
    return ", and ".join(dict.fromkeys(said))


def _content_name(values: Array) -> str:
    """Steps that read the same constant thereby share its buffer."""
    return f"{values.dtype} {hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()[:24]}"
