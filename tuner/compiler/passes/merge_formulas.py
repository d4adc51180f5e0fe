"""Makes one formula of a chain of them, so that what passes between them is never stored."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tuner.compiler.passes.uses import Uses, only_view, reading_formula, with_reading_formula
from tuner.kernels.core.target import Target
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.reduction import ELEMENTWISE
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Index

_MAX_TERMS = 96  # of a formula, which bounds the time of its build
_MAX_TENSORS = 12  # that one step reads, since a kernel's arguments are limited


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    uses, pending = Uses(steps), list(reversed(steps))
    while pending:
        step = pending.pop()
        for storage in uses.private(step):
            writers = uses.writers[storage]
            if step.source.layer or any(writer.source is not ELEMENTWISE for writer in writers):
                continue
            merged = _inlined(writers, step) or _appended(writers, step)
            if merged and all(map(_small_enough, merged)):
                uses.merge(storage, step, merged)
                pending += merged
                break
    return uses.steps()


def _small_enough(step: Step) -> bool:
    longest = max(len(formula.terms) for formula in (step.formula, *step.source.formulas))
    return longest <= _MAX_TERMS and len(step.reads) <= _MAX_TENSORS


def _inlined(writers: Sequence[Step], reader: Step) -> list[Step]:
    """The reader computes the writer's formula wherever it read the tensor."""
    writer, formula = writers[0], reading_formula(reader)
    repeats = np.prod(formula.shape) > writer.out.size and len(writer.formula.terms) > 1
    if len(writers) > 1 or repeats:
        return []
    inner = {}
    for view in formula.reading(writer.out.storage):
        if not view.plain or not (moved := _through(writer.formula, writer.out.index, view.index)):
            return []
        inner[view] = moved
    return [with_reading_formula(reader, formula.substituted(formula.shape, inner))]


def _appended(writers: Sequence[Step], reader: Step) -> list[Step]:
    """Each writer goes on with the reader's formula, as when a concatenation is followed by an activation."""
    view = only_view(reader, writers[0].out.storage)
    if reader.source is not ELEMENTWISE or not view:
        return []
    merged = []
    for writer in writers:
        out = reader.out.through(view.index, writer.out.index)
        formula = _through(reader.formula, view.index, writer.out.index)
        if not out or not formula:
            return []
        formula = formula.substituted(out.shape, {writer.out: writer.formula})
        merged.append(replace(reader, out=out, formula=formula))
    return merged


def _through(formula: Formula, layout: Index, wanted: Index) -> Formula | None:
    moved = {view: Formula.of(new) for view in formula.views if (new := view.through(layout, wanted))}
    return formula.substituted(wanted.shape, moved) if moved.keys() == set(formula.views) else None
