"""Where launches are joined, makes neighbours of small steps that could share a moment.

Each goes as late as it can, so that nothing is computed, and then kept, long before it is needed.
"""

from collections.abc import Sequence

from tuner.compiler.moments import fit_together
from tuner.kernels.core.target import Target
from tuner.kernels.steps.joining import can_join
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Storage


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    if not can_join(target):
        return list(steps)
    moments: list[list[Step]] = []  # from the model's end
    read_until: dict[Storage, int] = {}  # how many of those reach back to a tensor's first reader
    for step in reversed(steps):
        allowed = range(read_until.get(step.out.storage, 0), len(moments))
        at = next((at for at in allowed if fit_together([*moments[at], step])), len(moments))
        moments[at : at + 1] = [[step, *(moments[at] if at < len(moments) else ())]]
        read_until |= {one: max(read_until.get(one, 0), at + 1) for one in step.reads}
    return [step for together in reversed(moments) for step in together]
