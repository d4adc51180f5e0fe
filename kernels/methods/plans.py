"""A layer, a method and its parameters become a plan here."""

import hashlib
import math
from dataclasses import replace
from functools import cache
from pathlib import Path

from tuner.errors import NotApplicable, Status
from tuner.kernels.core.epilogue import Epilogue
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import format_size
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ChannelSlice, LayerTensors
from tuner.kernels.core.watchdog import in_short_launches
from tuner.kernels.methods.registry import find_method
from tuner.kernels.methods.spaces import bare_space

_MAX_ELEMENTS = 2**31 - 1  # kernels index with 32 bits


def make_plan(
    layer: Layer,
    method: str,
    params: Params,
    target: Target,
    *,
    input_pitch: int | None = None,
    output_pitch: int | None = None,
    input_slice: ChannelSlice | None = None,
    epilogue: Epilogue | None = None,
    centred: bool = False,
) -> Plan:
    """Pitches are in elements. Raises NotApplicable if the layer, the parameters or the sizes rule it out."""
    if reason := bare_space(layer, method, target).violation(params):
        raise NotApplicable(method, "parameters", reason)
    task = LayerTensors.of(layer, input_pitch, output_pitch)
    task = replace(task, input=task.input.within(input_slice)) if input_slice else task
    task = replace(task, epilogue=epilogue or task.epilogue, centred=centred)
    plan = Plan(task.buffers) + find_method(method, target.library).plan(task, params, target)
    _check_sizes(layer, plan, method, target)
    return in_short_launches(plan, target)


@cache
def code_hash() -> str:
    """Hashes all the code that the plans of layers and steps are made from."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*")):
        if path.suffix in (".py", ".cl") and path.parent.name != "own":
            digest.update(path.read_bytes())
    return digest.hexdigest()[:32]


def _check_sizes(layer: Layer, plan: Plan, method: str, target: Target) -> None:
    def refuse(buffer: str, reason: str) -> NotApplicable:
        stage = next(
            (launch.stage for launch in plan.prepare + plan.run if launch.args[0] == buffer), "memory"
        )
        return NotApplicable(method, stage, reason, Status.TOO_LARGE)

    for buffer in plan.buffers:
        needs = f"the buffer '{buffer.name}' needs {format_size(buffer.size_bytes)}"
        if buffer.size_bytes > target.max_buffer_bytes:
            raise refuse(buffer.name, f"{needs}; the device allows {format_size(target.max_buffer_bytes)}")
        if math.prod(buffer.shape) > _MAX_ELEMENTS:
            raise refuse(buffer.name, f"{needs}, more elements than 32-bit indices reach")
    top, bottom, left, right = layer.padding
    if (
        layer.batch * (layer.height + top + bottom) * (layer.width + left + right) * layer.in_channels
        > _MAX_ELEMENTS
    ):
        raise refuse("input", "the padded input has more elements than 32-bit indices reach")
    total = sum(buffer.size_bytes for buffer in plan.buffers)
    if total > target.global_memory_bytes:
        needed, present = format_size(total), format_size(target.global_memory_bytes)
        raise refuse("", f"the buffers need {needed}; the device has {present}")
