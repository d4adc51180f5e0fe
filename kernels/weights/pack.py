"""Reordering weights, once, into the layout that a kernel wants."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from tuner.kernels.core.method import untuned_launch
from tuner.kernels.core.plan import Arguments, Buffer, Launch, Plan
from tuner.kernels.core.source import C_TYPES, arithmetic, extended
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors, ceil_div

_DIGITS = 6


class Axis(IntEnum):
    GROUP = 0
    ROW = 1
    COLUMN = 2


class PackedAxis(NamedTuple):
    """The packed array has this dimension, whose `size` places are `step` apart on `axis`."""

    axis: Axis
    size: int
    step: int = 1


@dataclass(frozen=True)
class Weights:
    """Matrices in a buffer, with a row for each tap and channel and a column for each output channel."""

    buffer: str
    element: str
    taps: int
    channels: int
    columns: int
    strides: tuple[int, int, int, int]  # of a group, a tap, a channel and a column
    centred: bool = False  # as in LayerTensors

    @classmethod
    def given(cls, task: LayerTensors, *, grouped: bool = True) -> "Weights":
        """Takes the layer's own. Without `grouped`, all groups' columns stand side by side."""
        layer = task.layer
        taps = math.prod(layer.kernel)
        columns = layer.group_out_channels if grouped else layer.out_channels
        strides = (columns * layer.reduction, 1, taps, layer.reduction)
        return cls(
            "weights", task.weight_element, taps, layer.group_in_channels, columns, strides, task.centred
        )

    @classmethod
    def dense(cls, buffer: Buffer) -> "Weights":
        _, rows, columns = buffer.shape
        return cls(buffer.name, buffer.element, 1, rows, columns, (rows * columns, 0, columns, 1))


def packed_element(element: str, *, centred: bool = False) -> str:
    """Takes the input's type. An 8-bit weight less its zero point needs nine bits."""
    return "int8" if centred else "int16" if "int" in element else element


def packing_in_every_run(plan: Plan) -> Plan:
    """Nothing is kept from one run to the next, and the kernels that pack have their shape compiled in."""

    def specialised(launch: Launch) -> Launch:
        if launch.kernel not in ("pack_weights", "pack_fragments"):
            return launch
        program = extended(launch.program, {"NUMBERS": ", ".join(map(str, launch.args[3:]))}, "")
        return replace(launch, program=program, kernel="pack_now", args=launch.args[:3])

    passing = ("prepared", "temporary")
    buffers = tuple(replace(one, role="workspace") if one.role in passing else one for one in plan.buffers)
    return Plan(buffers, (), (*map(specialised, plan.prepare), *plan.run))


def pack(
    weights: Weights,
    digits: Sequence[PackedAxis],
    pitch: int,
    element: str,
    target: Target,
    *,
    image_width: int = 0,
    zeros: int = 0,
) -> Plan:
    """Fills the buffer `packed`, whose `digits` are given slowest first, and adds `zeros` at its end.

    `pitch` is the rows of one tap.
    """
    shape = tuple(digit.size for digit in digits)
    quads = ceil_div(math.prod(shape) + zeros, 4)
    if image_width:
        shape = (quads // image_width, image_width, 4)
    elif math.prod(shape) != quads * 4:
        shape = (quads * 4,)
    defines = arithmetic(element) | {
        "IN_TYPE": C_TYPES[weights.element],
        "OUT_TYPE": C_TYPES[element],
        "IMAGE": image_width > 0,
        "AS_STORED": element.endswith("int8"),
    }
    fastest_first = [*reversed(digits), *[PackedAxis(Axis.GROUP, 1)] * (_DIGITS - len(digits))]
    args: Arguments = (
        *("packed", weights.buffer, "epilogue", quads, image_width, pitch),
        *(weights.taps, weights.channels, weights.columns, *weights.strides),
        *(number for digit in fastest_first for number in (digit.size, int(digit.axis), digit.step)),
    )
    launch = untuned_launch("pack", "pack_weights", args, quads, target, defines, "weights/pack.cl")
    return Plan((Buffer("packed", "prepared", shape, element, image=image_width > 0),), (launch,))
