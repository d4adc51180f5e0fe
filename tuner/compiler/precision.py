"""Which tensors of a model are kept as halves."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from tuner.kernels.core.tensor import ELEMENTS
from tuner.kernels.steps.code import Unfit
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.reduction import ELEMENTWISE
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Index, Storage, View

_SMALL = 1 << 16  # elements. Rounding so few saves no time worth having.


def widened(steps: Sequence[Step], names: Collection[str] = ()) -> list[Step]:
    """The steps of these names become wide too. So that their tensors are float32, some neighbours follow.

    A convolution has one type for its input and its weights. It therefore computes in float32 if a wide step
    writes its input, or if a wide convolution reads the same input.
    """
    steps = [replace(step, wide=True) if step.name in names else step for step in steps]
    floats = {step.out.storage for step in steps if step.wide}
    floats |= {storage for step in steps if step.wide for storage in step.source.operands}
    found = []
    for step in steps:
        source, input = step.source, step.source.input
        if source.dtype == "f16" and (step.wide or floats.intersection(source.operands)):
            if input and input.name:  # the model's own float16 input
                given = View(input, Index.dense((input.size,)))
                found.append(
                    Step(step.name, View.new(given.shape), Formula.of(given), ELEMENTWISE, wide=True)
                )
                input = found[-1].out.storage
            step = replace(step, source=source.in_float32(input))
        found.append(step)
    return found


def half_convolutions(steps: Sequence[Step]) -> list[list[int]]:
    """Numbers those that could compute in float32. Those that read one tensor share a type, and a list."""
    readers: dict[Storage, list[int]] = {}
    for number, step in enumerate(steps):
        layer, input = step.source.layer, step.source.input
        if layer and input and layer.dtype == "f16" and not input.name:
            readers.setdefault(input, []).append(number)
    return list(readers.values())


def convolved_in_float32(steps: Sequence[Step], numbers: Collection[int]) -> list[Step]:
    """Changes each list of `half_convolutions` that has one of these numbers, and no other step."""
    changed = {one for same in half_convolutions(steps) if set(same) & set(numbers) for one in same}
    return [
        replace(step, source=step.source.in_float32(step.source.input))
        if number in changed and step.source.input
        else step
        for number, step in enumerate(steps)
    ]


def unfit_steps(names: Sequence[str], flags: Sequence[int], tries: int) -> dict[str, Unfit]:
    """Returns the steps to change, from the flags of a run whose input has been run so many times before.

    An overflow leaves NaN, which trips the other kind of guard and hides later overflows. So overflows come
    first, and from the third try on, ever more of the steps after them are changed too.
    """
    kind = Unfit(min(filter(None, flags)))
    raised = [number for number, flag in enumerate(flags) if flag == kind]
    after = names[raised[0] :][: 1 << max(tries - 1, 0)]
    return dict.fromkeys(after, Unfit.TOO_LARGE) | {names[number]: kind for number in raised}


def made_fit(steps: Sequence[Step], unfit: Mapping[str, Unfit]) -> list[Step]:
    """Gives the steps of these names a form that holds what their guards found."""
    nan = {name for name, kind in unfit.items() if kind == Unfit.NOT_A_NUMBER}
    forms = (step.source.without_gaps(step) if step.name in nan else [step] for step in steps)
    return widened([step for form in forms for step in form], unfit)


def stored_elements(steps: Sequence[Step]) -> dict[Storage, str]:
    """A tensor is stored as halves if a half convolution or attention reads it, or writes it and it is large.

    Sums, masks and other formulas thus stay float32 at any size. So do the scores that a softmax reads.
    """
    sources = [step.source for step in steps]
    # Attention can read either type, so a convolution of the same tensor has the last word.
    readers = sorted(sources, key=lambda one: bool(one.layer))
    convolved = {storage: ELEMENTS[one.dtype] for one in readers for storage in one.operands}
    halves = {step.out.storage for step in steps if step.source.dtype == "f16"}
    halves -= {step.out.storage for step in steps if step.wide}
    halves -= {storage for step in steps if "exp" in step.operations for storage in step.reads}

    def element(storage: Storage) -> str:
        if storage.name or storage.type != "float":
            return storage.element
        half = storage in halves and storage.element == "float16" and storage.size > _SMALL
        return convolved.get(storage) or ("float16" if half else "float32")

    return {storage: element(storage) for step in steps for storage in (step.out.storage, *step.reads)}
