"""Makes one formula of a chain of them, so that what passes between them is never stored."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tuner.compiler.passes.uses import Uses, computing, only_view, reading_formula, small_enough
from tuner.kernels.core.target import Target
from tuner.kernels.steps.operations import BYTE_TYPES
from tuner.kernels.steps.reduction import ELEMENTWISE
from tuner.kernels.steps.step import Step


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    uses, pending = Uses(steps), list(reversed(steps))
    while pending:
        step = pending.pop()
        for storage in uses.private(step):
            writers = uses.writers[storage]
            if step.source.operands or any(writer.source is not ELEMENTWISE for writer in writers):
                continue
            if any(map(_narrows_sums, writers)):
                continue
            merged = _inlined(writers, step) or _appended(writers, step)
            if merged and all(map(small_enough, merged)):
                uses.merge(storage, step, merged)
                pending += merged
                break
    return uses.steps()


def _narrows_sums(step: Step) -> bool:
    """Such a formula belongs in the product before it, which would otherwise store four times the bytes."""
    return step.out.type in BYTE_TYPES and any(one.type == "int32" for one in step.reads)


def _inlined(writers: Sequence[Step], reader: Step) -> list[Step]:
    """The reader computes the writer's formula wherever it read the tensor."""
    writer, formula = writers[0], reading_formula(reader)
    # A computed scale times a constant costs less to repeat than to launch.
    free_terms = 4 if writer.reads and all(one.size == 1 for one in writer.reads) else 1
    repeats = np.prod(formula.shape) > writer.out.size and len(writer.formula.terms) > free_terms
    inlined = None if len(writers) > 1 or repeats else computing(reader, writer.out, writer.formula)
    return [inlined] if inlined else []


def _appended(writers: Sequence[Step], reader: Step) -> list[Step]:
    """Each writer goes on with the reader's formula, as when a concatenation is followed by an activation."""
    view = only_view(reader, writers[0].out.storage)
    if reader.source is not ELEMENTWISE or not view:
        return []
    merged = []
    for writer in writers:
        out = reader.out.through(view.index, writer.out.index)
        formula = reader.formula.through(view.index, writer.out.index)
        if not out or not formula:
            return []
        formula = formula.substituted(out.shape, {writer.out: writer.formula})
        merged.append(replace(reader, out=out, formula=formula))
    return merged
