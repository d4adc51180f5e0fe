"""Makes one step of a formula and the reductions that it reads row by row, as in a softmax or a LayerNorm.

It looks for no operator, so it makes no difference whether the file names one or spells it out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tuner.compiler.passes.uses import Uses, small_enough, transposed
from tuner.kernels.core.target import Target
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.reduction import ELEMENTWISE, Reduction
from tuner.kernels.steps.reduction.rows import Rows
from tuner.kernels.steps.step import Step, Terms, last_axes
from tuner.kernels.steps.view import Index, Storage, View

_MOST_REDUCTIONS = 4


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    uses, places = Uses(steps), {step: place for place, step in enumerate(steps)}
    changes: dict[Step, list[Step]] = {}
    for root in reversed(steps):
        for start, taps in _starts(root, uses) if root.source is ELEMENTWISE and root not in changes else ():
            joined, members = _grown(root, start, taps, uses, places)
            if joined.source.results:
                changes |= {member: [] for member in members} | {root: [joined]}
                break
    return [one for step in steps for one in changes.get(step, [step])]


def _starts(root: Step, uses: Uses) -> Iterator[tuple[Step, int]]:
    """Yields the step with its rows first, and their length, for each tensor that it repeats along rows."""
    for view in root.formula.views:
        if view.plain and view.storage in uses.writers and view.storage.size < view.size:
            rows = [axis for axis in view.index.order if view.index.strides[axis]]
            along = [axis for axis in root.out.index.order if axis not in rows]
            start, taps = transposed(root, rows + along), view.size // view.storage.size
            if _is_by_row(view.transpose(rows + along), taps):
                yield replace(start, source=Rows({})), taps


def _grown(
    root: Step, joined: Step, taps: int, uses: Uses, places: dict[Step, int]
) -> tuple[Step, set[Step]]:
    """Goes back from the root. A step can join once all of its readers have."""
    members, tried = {root}, set[Storage]()
    while own := [one for one in joined.reads if one not in tried and not one.name]:
        storage = max(own, key=lambda one: places[uses.writers[one][-1]])
        tried.add(storage)
        writer, *others = uses.writers[storage]
        larger = None if others or not uses.readers[storage] <= members else _with(joined, writer, taps)
        if larger and small_enough(larger):
            joined, members = larger, members | {writer}
    assert isinstance(joined.source, Rows)
    by_result = {result: _in_memory_order(terms) for result, terms in joined.source.by_result.items()}
    return replace(joined, source=Rows(by_result)), members


def _with(joined: Step, writer: Step, taps: int) -> Step | None:
    """Returns the step with the writer's work in it. A reduction goes ahead of those that are there."""
    assert isinstance(joined.source, Rows)
    source, first = writer.source, dict[Storage, Terms]()
    if isinstance(source, Reduction) and source.terms.taps == taps and not source.terms.formula.element:
        first[source.result] = source.terms
    elif source is not ELEMENTWISE:
        return None
    formulas = [one.inlining(writer.out, writer.formula) for one in joined.formulas]
    *inner, formula = found = [one for one in formulas if one] or [joined.formula]
    by_row = all(_is_by_row(view, taps) for result in first for one in found for view in one.reading(result))
    if not all(formulas) or not by_row or len(inner) + len(first) > _MOST_REDUCTIONS:
        return None
    later = {
        result: terms.of(one)
        for (result, terms), one in zip(joined.source.by_result.items(), inner, strict=True)
    }
    return replace(joined, out=joined.out.split(formula.shape), formula=formula, source=Rows(first | later))


def _is_by_row(view: View, taps: int) -> bool:
    """Says whether each row of so many positions reads the element that has the row's number."""
    wanted = Index((view.storage.size, taps), (1, 0))
    return view.plain and not view.index.offset and view.index.digits() == wanted.digits()


def _in_memory_order(terms: Terms) -> Terms:
    """The order of a reduction's terms is free, so they follow the largest tensor that they are read from."""
    formula: Formula = terms.formula
    cut = len(formula.shape) - last_axes(formula.shape, terms.taps)
    order = [*range(cut), *(axis for axis in formula.order if axis >= cut)]
    return terms.of(formula.moved(lambda index: index.transposed(order)))
