"""Has a step read a tensor where it lies, and not from a copy.

That is some of a wider tensor's channels for a convolution, and keys and values that heads share for
attention.
"""

from collections.abc import Sequence

from tuner.compiler.passes.uses import Uses, attending, convolving
from tuner.kernels.core.target import Target
from tuner.kernels.steps.reduction import ELEMENTWISE
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import View


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    """A slice that is its tensor's only reader stays, so that only what it takes need be computed."""
    uses = Uses(steps)
    for copy in steps:
        if copy.source is not ELEMENTWISE or copy.formula.operations or not copy.formula.views:
            continue
        (wider,), out = copy.formula.views, copy.out
        repeats = _repeats(wider, out)
        if not out.whole or out.storage.name or (len(uses.readers[wider.storage]) < 2 and not repeats):
            continue
        reading = attending if repeats else convolving
        uses.merge_all(out.storage, {one: reading(one, out, wider) for one in uses.readers[out.storage]})
    return uses.steps()


def _repeats(read: View, out: View) -> bool:
    """The model's own inputs and outputs do not count, since the matrix units might not take their type."""
    storage = read.storage
    computed = not storage.name and storage.values is None
    return computed and storage.element == out.storage.element and out.size > storage.size
