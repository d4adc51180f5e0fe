"""Fewer and larger steps: chains of formulas become one, which then runs as the result is produced."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tuner.compiler.graph.builder import as_view
from tuner.kernels.steps.code import widest
from tuner.kernels.steps.steps import Conv, Formula, Reduction, Step
from tuner.kernels.steps.view import Index, Storage, View

_MAX_TERMS = 96  # of a formula, which bounds the time of its build
_MAX_TENSORS = 12  # that one step reads, since a kernel's arguments are limited


class Uses:
    """The steps in order, and who writes and reads each tensor."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._places: dict[Step, int] = {}
        self.writers: dict[Storage, list[Step]] = defaultdict(list)
        self.readers: dict[Storage, set[Step]] = defaultdict(set)
        for place, step in enumerate(steps):
            self._add(step, place)

    def steps(self) -> list[Step]:
        return sorted(self._places, key=self._places.__getitem__)

    def private(self, step: Step) -> list[Storage]:
        """The tensors that only this step reads, the one that was written last first."""
        found = [one for one in step.reads if len(self.readers[one]) == 1 and not one.name]
        return sorted(found, key=lambda one: -self._places[self.writers[one][-1]])

    def merge(self, storage: Storage, reader: Step, merged: Sequence[Step]) -> None:
        """The `merged` steps run in the place of the reader, and the tensor is gone."""
        place = self._places[reader]
        for step in [*self.writers[storage], reader]:
            del self._places[step]
            self.writers[step.out.storage].remove(step)
            for one in step.reads:
                self.readers[one].remove(step)
        for step in merged:
            self._add(step, place)

    def _add(self, step: Step, place: int) -> None:
        self._places[step] = place
        self.writers[step.out.storage].append(step)
        for one in step.reads:
            self.readers[one].add(step)


def needed(steps: Sequence[Step]) -> list[Step]:
    """Those that an output depends on."""
    wanted: set[Storage] = set()
    kept = []
    for step in reversed(steps):
        if step.out.storage.name or step.out.storage in wanted:
            kept.append(step)
            wanted.update(step.reads)
    return kept[::-1]


def fuse(steps: Sequence[Step]) -> list[Step]:
    uses = Uses(steps)
    pending = list(reversed(steps))
    while pending:
        step = pending.pop()
        for storage in uses.private(step):
            writers = uses.writers[storage]
            if any(writer.source for writer in writers) or isinstance(step.source, Conv):
                continue
            merged = _inlined(writers, step) or _appended(writers, step)
            if merged and all(map(_small_enough, merged)):
                uses.merge(storage, step, merged)
                pending += merged
                break
    for step in uses.steps():
        for storage in () if step.source else uses.private(step):
            if epilogue := _as_epilogue(uses.writers[storage], step):
                uses.merge(storage, step, [epilogue])
                break
    return uses.steps()


def in_memory_order(step: Step) -> Step:
    """A step without a source goes through its positions as they lie in its output. So do constants.

    Where the output's last axis is short, as the three colours of an image are, it follows an input instead.
    """
    if not step.source:
        views = [step.out, *(view for view in step.formula.views if view.size == view.storage.size)]
        orders = (_transposed(step, view.index.order) for view in views)
        step = max(orders, key=lambda one: widest(4, [one.out, *one.formula.views]))
    constants = (view for view in step.formula.views if view.storage.values is not None and view.plain)
    reordered = {view: Formula.of(_in_own_order(view)) for view in constants}
    return replace(step, formula=step.formula.substituted(step.formula.shape, reordered))


def _in_own_order(constant: View) -> View:
    index = constant.index
    axes = (
        np.arange(size if step else 1) * step for size, step in zip(index.shape, index.strides, strict=True)
    )
    return as_view(np.take(np.asarray(constant.storage.values), sum(np.ix_(*axes), index.offset))).broadcast(
        index.shape
    )


def _inlined(writers: Sequence[Step], reader: Step) -> list[Step]:
    """The reader computes the writer's formula wherever it read the tensor."""
    writer, reduction = writers[0], reader.source if isinstance(reader.source, Reduction) else None
    formula = reduction.formula if reduction else reader.formula
    repeats = np.prod(formula.shape) > writer.out.size and len(writer.formula.terms) > 1
    if len(writers) > 1 or repeats:
        return []
    inner = {}
    for view in formula.reading(writer.out.storage):
        if not view.plain or not (moved := _through(writer.formula, writer.out.index, view.index)):
            return []
        inner[view] = moved
    formula = formula.substituted(formula.shape, inner)
    return [
        replace(reader, source=replace(reduction, formula=formula))
        if reduction
        else replace(reader, formula=formula)
    ]


def _appended(writers: Sequence[Step], reader: Step) -> list[Step]:
    """Each writer goes on with the reader's formula, as when a concatenation is followed by an activation."""
    view = _only_view(reader, writers[0].out.storage)
    if reader.source or not view:
        return []
    merged = []
    for writer in writers:
        out = reader.out.through(view.index, writer.out.index)
        formula = _through(reader.formula, view.index, writer.out.index)
        if not out or not formula:
            return []
        formula = formula.substituted(out.shape, {writer.out: writer.formula})
        merged.append(Step(reader.name, out, formula))
    return merged


def _as_epilogue(writers: Sequence[Step], reader: Step) -> Step | None:
    """The reader's formula is applied as a convolution or a reduction produces each element."""
    writer = writers[0]
    view = _only_view(reader, writer.out.storage)
    if not writer.source or not view or len(writer.formula.terms) > 1 or len(writers) > 1:
        return None
    if writer.out.index != Index.dense(writer.out.shape):
        return None
    formula = reader.formula.substituted(
        view.shape, {view: Formula.of(View(writer.source.result, view.index))}
    )
    step = _transposed(replace(writer, out=reader.out, formula=formula), view.index.order)
    return _with_channels_in_order(step, step.source) if isinstance(step.source, Conv) else step


def _with_channels_in_order(step: Step, conv: Conv) -> Step:
    """Reorders the filters so that neighbouring results stay neighbours after a pixel shuffle."""
    shape, channels = step.out.shape, conv.layer.out_channels
    first = next((axis for axis in range(len(shape)) if np.prod(shape[axis:]) == channels), len(shape))
    own = [axis for axis in step.out.index.order if axis >= first and shape[axis] > 1]
    if own == sorted(own) or conv.layer.groups > 1:
        return step
    order = [axis for axis in range(len(shape)) if axis not in own] + own
    filters = np.arange(channels).reshape(shape[first:]).transpose([axis - first for axis in order[first:]])
    step = _transposed(step, order)
    (result,) = step.formula.reading(conv.result)
    formula = step.formula.substituted(
        result.shape, {result: Formula.of(View(conv.result, Index.dense(result.shape)))}
    )
    return replace(step, formula=formula, source=replace(conv, weights=conv.weights[filters.ravel()]))


def _only_view(reader: Step, storage: Storage) -> View | None:
    """The reader's view of the tensor, if it takes each element once."""
    views = set(reader.formula.reading(storage))
    return next((view for view in views if view.whole and len(views) == 1), None)


def _through(formula: Formula, layout: Index, wanted: Index) -> Formula | None:
    moved = {view: Formula.of(new) for view in formula.views if (new := view.through(layout, wanted))}
    return formula.substituted(wanted.shape, moved) if moved.keys() == set(formula.views) else None


def _transposed(step: Step, order: Sequence[int]) -> Step:
    return replace(
        step, out=step.out.transpose(order), formula=step.formula.moved(lambda one: one.transposed(order))
    )


def _small_enough(step: Step) -> bool:
    formula = step.source.formula if isinstance(step.source, Reduction) else step.formula
    return len(formula.terms) <= _MAX_TERMS and len(step.reads) <= _MAX_TENSORS
