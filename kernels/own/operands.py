"""Our launches around a user's own: reordering the weights, a bias of halves, and the activation."""

import math

from tuner.kernels.core.plan import Buffer, Launch, Plan
from tuner.kernels.core.source import C_TYPES, Defines, arithmetic, program
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors, ceil_div
from tuner.kernels.own.reordering import ROOM, Reordering


def reordered_weights(task: LayerTensors, order: Reordering, target: Target) -> Plan:
    defines = {
        "BITS": "uint" if task.element == "float32" else "ushort",
        "SHAPE": _listed(task.layer.weight_shape),
        "ROOM": ROOM,
        "FIRST": f"{order.first}L",
        "DIGITS": len(order.tables),
        "RADICES": _listed((*map(len, order.tables), 1)),
        "STEPS": _listed((*(step for table in order.tables for step in table), 0)),
    }
    launch = _each("reorder", ("reordered", "weights"), order.size, defines, target)
    return Plan((Buffer("reordered", "prepared", (order.size,), task.element),), (launch,))


def half_bias(task: LayerTensors, target: Target) -> Plan:
    """The `epilogue` buffer starts with the bias as floats, which were halves when they were given."""
    channels = task.layer.out_channels
    launch = _each("half_bias", ("bias", "epilogue"), channels, {}, target)
    return Plan((Buffer("bias", "prepared", (channels,), task.element),), (launch,))


def activation(task: LayerTensors, target: Target) -> Plan:
    defines = {
        **task.epilogue.defines,
        "BIAS": False,
        "OUT_TYPE": C_TYPES[task.element],
        "OUT_STRIDE_C": task.output.stride.channel,
        "WRITE_WIDTH": 1,
    }
    count = math.prod(task.layer.output_shape)
    return Plan(run=(_each("activate", ("output", "epilogue"), count, defines, target),))


def _each(kernel: str, args: tuple[str, ...], count: int, defines: Defines, target: Target) -> Launch:
    """Launches a work-item for each of `count` elements."""
    items = min(64, target.max_work_group_size)
    code = program(
        target, {**arithmetic("float32"), **defines, "ITEMS": items, "COUNT": count}, f"own/{kernel}.cl"
    )
    return Launch(kernel, code, kernel, args, ceil_div(count, items), items)


def _listed(numbers: tuple[int, ...]) -> str:
    return "{" + ", ".join(map(str, numbers)) + "}"
