"""What a well-formed list of steps is. The kernels and the passes assume all of this."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tuner.kernels.steps.convolution import Conv
from tuner.kernels.steps.formula import Apply, Formula
from tuner.kernels.steps.operations import OPERATIONS
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Index, Storage, View


def faults(steps: Sequence[Step]) -> Iterator[str]:
    """Yields a sentence for each thing that is wrong."""
    written, outputs = Counter[Storage](), {step.out.storage for step in steps}
    for step in steps:
        for storage in (one for one in step.reads if one in outputs or not one.name):
            if written[storage] < _least_written(step, storage):
                yield f"{step.name} reads a tensor of which {written[storage]} of {storage.size} are written"
        yield from (f"{step.name} {fault}" for fault in _own_faults(step))
        written[step.out.storage] += step.out.size
    for storage, count in written.items():
        if count != storage.size:
            yield f"{count} elements are written to {storage.name or 'a tensor'}, which has {storage.size}"


def _least_written(step: Step, storage: Storage) -> int:
    """A step may read one piece of a concatenation before the others exist."""
    views = [view for formula in (step.formula, *step.source.formulas) for view in formula.reading(storage)]
    views += (
        [step.source.input_view] if isinstance(step.source, Conv) and storage is step.source.input else []
    )
    return storage.size if any(view.whole for view in views) else 1


def _own_faults(step: Step) -> Iterator[str]:
    out, source = step.out, step.source
    if not out.plain or out.storage.values is not None or not _within(out):
        yield "writes to padding, to a constant or outside its output"
    if step.formula.shape != out.shape:
        yield f"computes {step.formula.shape} for an output of {out.shape}"
    if source.result and step.formula.reading(source.result) != [View(source.result, Index.dense(out.shape))]:
        yield "does not read its source's result once and in order"
    if source.result and source.result.size != out.size:
        yield f"has {source.result.size} results for {out.size} positions"
    if isinstance(source, Conv) and not (
        _within(source.input_view) if source.input_slice else source.input_view.whole
    ):
        yield "has an input that does not fit its layer"
    for formula in (step.formula, *source.formulas):
        if found := list(_formula_faults(formula)):
            yield from found
            return
        yield from _type_faults(formula)
    if step.formula.type != out.type:
        yield f"stores {step.formula.type} as {out.type}"


def _formula_faults(formula: Formula) -> Iterator[str]:
    for number, term in enumerate(formula.terms):
        if isinstance(term, Apply) and len(term.operands) != OPERATIONS[term.operation].operands:
            yield f"gives {term.operation} {len(term.operands)} operands"
        if isinstance(term, Apply) and max(term.operands) >= number:
            yield f"gives {term.operation} a term that is not yet computed"
    for view in formula.views:
        if any(index.shape != formula.shape for index in view.indexes()):
            yield f"reads {view.shape} in a formula of {formula.shape}"
        if view.plain and not _within(view):
            yield "reads outside a tensor"


def _type_faults(formula: Formula) -> Iterator[str]:
    for operation, operands in (term for term in formula.terms if isinstance(term, Apply)):
        kinds = [formula.types[operand] for operand in operands[operation == "where" :]]
        if len(set(kinds)) > 1 or not OPERATIONS[operation].text(kinds[0]):
            yield f"gives {operation} the types {', '.join(kinds)}"


def _within(view: View) -> bool:
    reaches = [(size - 1) * stride for size, stride in zip(view.shape, view.index.strides, strict=True)]
    lowest, highest = (view.index.offset + sum(end(one, 0) for one in reaches) for end in (min, max))
    return lowest >= 0 and highest < view.storage.size
