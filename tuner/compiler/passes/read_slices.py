"""Has a convolution read some of a wider tensor's channels where they lie, and not from a copy."""

from collections.abc import Sequence

from tuner.compiler.passes.uses import Uses, convolving
from tuner.kernels.core.target import Target
from tuner.kernels.steps.reduction import ELEMENTWISE
from tuner.kernels.steps.step import Step


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    """A copy that is its tensor's only reader stays, so that only what it takes need be computed."""
    uses, changes = Uses(steps), dict[Step, list[Step]]()
    for copy in steps:
        if copy.source is not ELEMENTWISE or copy.formula.operations or not copy.formula.views:
            continue
        (wider,), out = copy.formula.views, copy.out
        if not out.whole or out.storage.name or len(uses.readers[wider.storage]) < 2:
            continue
        moved = {one: convolving(one, out, wider) for one in uses.readers[out.storage]}
        if all(moved.values()):
            changes |= {copy: []} | {old: [new] for old, new in moved.items() if new}
    return [one for step in steps for one in changes.get(step, [step])]
