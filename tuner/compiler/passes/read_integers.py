"""Has each reader of a dequantised tensor take the integers, which are smaller, and dequantise them."""

from collections.abc import Sequence

from tuner.compiler.passes import drop_unused
from tuner.compiler.passes.uses import reading_formula, small_enough, with_reading_formula
from tuner.kernels.core.target import Target
from tuner.kernels.steps.operations import BYTE_TYPES
from tuner.kernels.steps.reduction import ELEMENTWISE
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Storage

_UNPACKING = {"to_float", "sub", "mul", "bit_xor", "to_int8", "to_uint8", "shift_right", "bit_and"}


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    unpacking: dict[Storage, Step] = {}
    found = []
    for step in steps:
        for writer in (unpacking[one] for one in step.reads if one in unpacking and not step.source.operands):
            inlined = reading_formula(step).inlining(writer.out, writer.formula)
            if inlined and small_enough(changed := with_reading_formula(step, inlined)):
                step = changed
        if _only_unpacks(step):
            unpacking[step.out.storage] = step
        found.append(step)
    return drop_unused.run(found, target)


def _only_unpacks(step: Step) -> bool:
    """It reads one tensor of bytes, and otherwise only scales and zero points."""
    if step.source is not ELEMENTWISE or not set() < step.operations <= _UNPACKING or not step.has_bytes:
        return False
    computed = [one for one in step.reads if one.size > 1]
    return (
        len(computed) < 2 and all(one.type in BYTE_TYPES for one in computed) and len(step.formula.terms) < 16
    )
