"""Has a convolution, a reduction or attention apply the formula after it, as it produces each element."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.compiler.passes.uses import Uses, only_view, transposed
from tuner.kernels.core.target import Target
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.reduction import ELEMENTWISE
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Index, View


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    uses = Uses(steps)
    for step in steps:
        for storage in uses.private(step) if step.source is ELEMENTWISE else ():
            if fused := _fused(uses.writers[storage], step):
                uses.merge(storage, step, [fused])
                break
    return uses.steps()


def _fused(writers: Sequence[Step], reader: Step) -> Step | None:
    """The one writer must store its results as they are, and the reader must take each of them once."""
    writer, *others = writers
    result, view = writer.source.result, only_view(reader, writer.out.storage)
    if others or not result or not view or writer.formula.operations:
        return None
    if writer.out.index != Index.dense(writer.out.shape) or (
        writer.source.operands and reader.formula.element
    ):
        return None
    formula = reader.formula.substituted(view.shape, {view: Formula.of(View(result, view.index))})
    return transposed(replace(writer, out=reader.out, formula=formula), view.index.order)
