"""Has a convolution, a reduction or attention apply the formula after it, as it produces each element."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.compiler.passes.uses import Uses, only_view, small_enough, transposed
from tuner.kernels.core.target import Target
from tuner.kernels.steps.operations import BYTE_TYPES
from tuner.kernels.steps.reduction import ELEMENTWISE
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Index


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    uses = Uses(steps)
    for step in steps:
        for storage in uses.private(step) if step.source is ELEMENTWISE else ():
            if fused := _fused(uses.writers[storage], step):
                uses.merge(storage, step, [fused])
                break
    return uses.steps()


def _fused(writers: Sequence[Step], reader: Step) -> Step | None:
    """The one writer must store its results as they are or as bytes, and the reader must take each once."""
    writer, *others = writers
    result, view = writer.source.result, only_view(reader, writer.out.storage)
    if others or not result or not view or (writer.formula.operations and writer.out.type not in BYTE_TYPES):
        return None
    # Attention stores only floats, and a convolution's kernel holds 32 bits of each result.
    whole = reader.formula.element if not writer.source.layer else "64" in reader.formula.element
    if writer.out.index != Index.dense(writer.out.shape) or (writer.source.operands and whole):
        return None
    if not (moved := writer.formula.through(writer.out.index, view.index)):
        return None
    fused = replace(writer, out=reader.out, formula=reader.formula.substituted(view.shape, {view: moved}))
    return (
        transposed(fused, view.index.order) if not writer.formula.operations or small_enough(fused) else None
    )
