"""The launch that fills a model's outputs with NaN if a guard has raised a flag.

A program that keeps the outputs on the device does not see the flags, and must not use a wrong result.
"""

from collections.abc import Sequence

from tuner.kernels.core.plan import Buffer, Launch, Plan, Program
from tuner.kernels.steps.model_plan import FLAGS

_ITEMS = 32
_MOST_OUTPUTS = 64  # of one launch, well within the least that OpenCL allows of arguments


def spoiling_plan(outputs: Sequence[Buffer]) -> Plan:
    starts = range(0, len(outputs), _MOST_OUTPUTS)
    return Plan(run=tuple(_launch(outputs[start : start + _MOST_OUTPUTS]) for start in starts))


def _launch(outputs: Sequence[Buffer]) -> Launch:
    """A float or a half whose bytes are all 0xFF is a NaN, and such an integer is -1."""
    arguments = "".join(f", __global uchar *out{number}" for number in range(len(outputs)))
    loops = "".join(
        f"for (size_t at = get_global_id(0); at < {one.size_bytes}; at += {_ITEMS}) out{number}[at] = 0xFF;\n"
        for number, one in enumerate(outputs)
    )
    source = (
        f"__kernel void spoil(__global const int *flags{arguments})\n{{\nif (!*flags) return;\n{loops}}}\n"
    )
    return Launch("spoil", Program(source), "spoil", (FLAGS, *(one.name for one in outputs)), 1, _ITEMS)
