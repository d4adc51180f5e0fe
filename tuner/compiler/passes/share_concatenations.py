"""Keeps the pieces of a concatenation in its buffer alone, however often they are read or joined again.

Each piece is copied there as soon as it exists, and its other readers take it from there. Later passes can
then have its producer write it in place. Pieces that already lie side by side are joined by a single copy.
"""

from collections.abc import Sequence
from dataclasses import replace

from tuner.compiler.passes.uses import Uses, convolving, reading_formula, with_reading_formula
from tuner.kernels.core.target import Target
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.reduction import ELEMENTWISE
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Index, Storage, View


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    """The last concatenation goes first, since it tends to hold the pieces of the earlier ones."""
    steps, homes = list(steps), set[Storage]()
    for joined in reversed([storage for storage, own in Uses(steps).writers.items() if len(own) > 1]):
        copies = [step for step in steps if step.out.storage is joined]
        if any(copy.formula.operations for copy in copies):  # they dequantise their pieces
            continue
        if copies and (whole := _as_one_copy(copies)):
            steps = [whole if step is copies[-1] else step for step in steps if step not in copies[:-1]]
            continue
        homes.add(joined)
        tried = _absorbed(steps, copies)
        while copy := next((one for one in steps if one.out.storage is joined and one not in tried), None):
            tried.add(copy)
            steps = steps if homes.intersection(copy.reads) else _moved_home(steps, copy) or steps
    return steps


def _absorbed(steps: Sequence[Step], copies: Sequence[Step]) -> set[Step]:
    """Returns the copies of convolutions' inputs, if a formula after them is going to take them in anyway."""
    readers = [step for step in steps if copies and copies[0].out.storage in step.reads]
    if len(readers) != 1 or readers[0].source is not ELEMENTWISE or not readers[0].formula.operations:
        return set()
    convolved = {step.source.input for step in steps}
    return {copy for copy in copies if convolved.intersection(copy.reads)}


def _as_one_copy(copies: Sequence[Step]) -> Step | None:
    """In memory, a concatenation is a matrix, and each piece is a range of its columns."""
    joined, starts = copies[0].out.storage, [copy.out.index.offset for copy in copies]
    rows = copies[0].out.size // starts[1]
    ends, pieces = [*starts[1:], joined.size // rows], []
    for copy, start, end in zip(copies, starts, ends, strict=True):
        layout = Index.dense(copy.out.shape, copy.out.index.order)
        pieces.append(copy.formula.views[0].through(layout, Index.dense((rows, end - start))))
    if not (first := pieces[0]) or not first.plain:
        return None
    whole = View(first.storage, Index((rows, ends[-1]), (first.index.strides[0], 1), first.index.offset))
    if pieces != [whole.walked(1, start, (end - start, 1)) for start, end in zip(starts, ends, strict=True)]:
        return None
    return replace(copies[-1], out=View(joined, Index.dense(whole.shape)), formula=Formula.of(whole))


def _moved_home(steps: Sequence[Step], copy: Step) -> list[Step] | None:
    """The copy must take all of a tensor, and each of its other readers must be able to find it at home."""
    (piece,), home = copy.formula.views, copy.out
    writers = [step for step in steps if step.out.storage is piece.storage]
    if not piece.whole or not writers or piece.storage.element != home.storage.element:
        return None
    changed: dict[Step, list[Step]] = {copy: []}
    for reader in (step for step in steps if piece.storage in step.reads and step is not copy):
        if reader.source.operands:
            moved = convolving(reader, piece, home)
        else:
            formula = _redirected(reading_formula(reader), piece, home)
            moved = with_reading_formula(reader, formula) if formula else None
        if not moved:
            return None
        changed[reader] = [moved]
    if len(writers) == 1:
        changed[writers[0]] = [writers[0], copy]
    else:  # it is a concatenation itself, whose pieces become this one's
        for writer in writers:
            if not (out := home.through(piece.index, writer.out.index)):
                return None
            changed[writer] = [replace(writer, out=out)]
    return [new for step in steps for new in changed.get(step, [step])]


def _redirected(formula: Formula, piece: View, home: View) -> Formula | None:
    if piece.storage in formula.tables:
        return None
    moved = {}
    for view in formula.reading(piece.storage):
        if view.lookups or not (index := _index_at_home(view, piece, home)):
            return None
        moved[view] = Formula.of(replace(view, storage=home.storage, index=index))
    return formula.substituted(formula.shape, moved)


def _index_at_home(view: View, piece: View, home: View) -> Index | None:
    """A padded view reaches outside its tensor, so it may only step from pixel to pixel or within one."""
    if view.plain:
        return home.index.through(piece.index, view.index)
    digits = home.index.transposed(piece.index.order).digits()
    if len(digits) != 2 or digits[0].stride != 1:
        return None
    (_, width, _), (_, _, pitch) = digits
    within = sum(
        (size - 1) * step for size, step in zip(view.shape, view.index.strides, strict=True) if step % width
    )
    if view.index.offset % width + within >= width or any(step < 0 for step in view.index.strides):
        return None

    def moved(distance: int) -> int:
        return distance // width * pitch + distance % width

    return Index(
        view.shape, tuple(map(moved, view.index.strides)), home.index.offset + moved(view.index.offset)
    )
