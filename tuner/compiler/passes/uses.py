"""What the passes share: who writes and reads each tensor, and a few small rewrites."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tuner.kernels.steps.attention import Attention
from tuner.kernels.steps.convolution import Conv
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.reduction import Reduction
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Storage, View

_MAX_TERMS = 96  # of a formula, which bounds the time of its build
_MAX_TENSORS = 12  # that one step reads, since a kernel's arguments are limited


class Uses:
    """Holds the steps in order, and who writes and reads each tensor."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._places: dict[Step, int] = {}
        self.writers: dict[Storage, list[Step]] = defaultdict(list)
        self.readers: dict[Storage, set[Step]] = defaultdict(set)
        for place, step in enumerate(steps):
            self._add(step, place)

    def steps(self) -> list[Step]:
        return sorted(self._places, key=self._places.__getitem__)

    def private(self, step: Step) -> list[Storage]:
        """Lists the tensors that only this step reads, the one that was written last first."""
        found = [one for one in step.reads if len(self.readers[one]) == 1 and not one.name]
        return sorted(found, key=lambda one: -self._places[self.writers[one][-1]])

    def merge(self, storage: Storage, reader: Step, merged: Sequence[Step]) -> None:
        """The `merged` steps run in the place of the reader. The tensor is gone with its last reader."""
        place, last = self._places[reader], self.readers[storage] == {reader}
        for step in [*(self.writers[storage] if last else ()), reader]:
            del self._places[step]
            self.writers[step.out.storage].remove(step)
            for one in step.reads:
                self.readers[one].remove(step)
        for step in merged:
            self._add(step, place)

    def merge_all(self, storage: Storage, merged: Mapping[Step, Step | None]) -> None:
        """Merges each reader of the tensor, or none of them if one has no step to take its place."""
        found = {old: new for old, new in merged.items() if new}
        if len(found) == len(merged):
            for old, new in found.items():
                self.merge(storage, old, [new])

    def _add(self, step: Step, place: int) -> None:
        self._places[step] = place
        self.writers[step.out.storage].append(step)
        for one in step.reads:
            self.readers[one].add(step)


def small_enough(step: Step) -> bool:
    return (
        max(len(formula.terms) for formula in step.formulas) <= _MAX_TERMS and len(step.reads) <= _MAX_TENSORS
    )


def only_view(reader: Step, storage: Storage) -> View | None:
    """Returns the reader's view of the tensor, if it takes each element once."""
    views = set(reader.formula.reading(storage))
    return next(
        (view for view in views if view.whole and len(views) == 1 and storage not in reader.formula.tables),
        None,
    )


def reading_formula(step: Step) -> Formula:
    """Returns a reduction's terms, or else the step's own formula. Until steps fuse, only that reads."""
    return step.source.terms.formula if isinstance(step.source, Reduction) else step.formula


def with_reading_formula(step: Step, formula: Formula) -> Step:
    """The new formula's axes may be the old one's, cut into several."""
    if isinstance(source := step.source, Reduction):
        return replace(step, source=replace(source, terms=source.terms.of(formula)))
    return replace(step, out=step.out.split(formula.shape), formula=formula)


def computing(step: Step, old: View, formula: Formula) -> Step | None:
    """Returns a step that computes the formula wherever it read `old`, if it can."""
    inlined = reading_formula(step).inlining(old, formula)
    return with_reading_formula(step, inlined) if inlined else None


def convolving(step: Step, old: View, new: View) -> Step | None:
    """Returns a convolution that read all of `old`, reading the same values in `new`, if it can."""
    conv = step.source
    if type(conv) is not Conv or conv.input is not old.storage:
        return None
    view = new.through(old.index, conv.input_view.index)
    return replace(step, source=moved) if view and (moved := conv.reading(view)) else None


def attending(step: Step, old: View, new: View, *strides: int) -> Step | None:
    """Returns an attention that reads the values of `old` in `new`, if their rows are dense there too.

    Its batches may be cut, at the strides of `old` and at these.
    """

    def moved(rows: View) -> View | None:
        cut = rows.index.cut_at([*old.index.strides, *strides])
        tries = (rows, rows.split(cut)) if cut[-2:] == rows.shape[-2:] else (rows,)
        found = next(filter(None, (new.through(old.index, one.index) for one in tries)), None)
        return (
            found
            if found and found.plain and (found.index.strides[-1] == 1 or found.shape[-1] == 1)
            else None
        )

    source = step.source
    if not isinstance(source, Attention) or any(old.storage in one.reads for one in step.formulas):
        return None
    views = [moved(one) if one.storage is old.storage else one for one in source.views]
    return replace(step, source=replace(source, views=tuple(filter(None, views)))) if all(views) else None


def transposed(step: Step, order: Sequence[int]) -> Step:
    return replace(
        step, out=step.out.transpose(order), formula=step.formula.moved(lambda one: one.transposed(order))
    )
