"""Has formulas that each read a piece of another's tensor compute that piece, so that it is never stored.

The two halves of a rotary embedding are such formulas. No element is computed more often than before.
"""

from collections.abc import Sequence

from tuner.compiler.passes.uses import Uses, computing, small_enough
from tuner.kernels.core.target import Target
from tuner.kernels.steps.reduction import ELEMENTWISE
from tuner.kernels.steps.step import Step


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    uses = Uses(steps)
    for storage in dict.fromkeys(step.out.storage for step in steps if not step.out.storage.name):
        writer, *others = uses.writers[storage]
        readers = uses.readers[storage]
        if others or any(one.source is not ELEMENTWISE for one in (writer, *readers)):
            continue
        if sum(view.size for one in readers for view in one.formula.reading(storage)) > storage.size:
            continue
        merged = {one: computing(one, writer.out, writer.formula) for one in readers}
        if all(map(small_enough, filter(None, merged.values()))):
            uses.merge_all(storage, merged)
    return uses.steps()
