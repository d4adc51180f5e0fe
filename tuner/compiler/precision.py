"""Which tensors and weights of a model are kept as halves."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tuner.compiler.graph.convolutions import as_reduction
from tuner.kernels.core.operands import Array
from tuner.kernels.core.tensor import ELEMENTS
from tuner.kernels.steps.code import Unfit
from tuner.kernels.steps.steps import Conv, Formula, Step
from tuner.kernels.steps.view import Index, Storage, View

_SMALL = 1 << 16  # elements. Rounding so few saves no time worth having.


def widened(steps: Sequence[Step], names: Collection[str] = ()) -> list[Step]:
    """The steps of these names become wide too. So that their tensors are float32, some neighbours follow.

    A convolution has one type for its input and its weights. It therefore computes in float32 if a wide step
    writes its input, or if a wide convolution reads the same input.
    """
    steps = [replace(step, wide=True) if step.name in names else step for step in steps]
    floats = {step.out.storage for step in steps if step.wide}
    floats |= {one.input for step in steps if step.wide and (one := _layer_of(step))}
    found = []
    for step in steps:
        conv = step.source
        if isinstance(conv, Conv) and conv.layer.dtype == "f16" and (step.wide or conv.input in floats):
            conv = replace(conv, layer=replace(conv.layer, dtype="f32"))
            if conv.input.name:  # the model's own float16 input
                given = View(conv.input, Index.dense((conv.input.size,)))
                found.append(Step(step.name, View.new(given.shape), Formula.of(given), wide=True))
                conv = replace(conv, input=found[-1].out.storage)
            step = replace(step, source=conv)
        found.append(step)
    return found


def unfit_steps(names: Sequence[str], flags: Sequence[int], tries: int) -> dict[str, Unfit]:
    """The steps to change, from the flags of a run whose input has been run so many times before.

    An overflow leaves NaN, which trips the other kind of guard and hides later overflows. So overflows come
    first, and from the third try on, ever more of the steps after them are changed too.
    """
    kind = Unfit(min(filter(None, flags)))
    raised = [number for number, flag in enumerate(flags) if flag == kind]
    after = names[raised[0] :][: 1 << max(tries - 1, 0)]
    return dict.fromkeys(after, Unfit.TOO_LARGE) | {names[number]: kind for number in raised}


def made_fit(steps: Sequence[Step], unfit: Mapping[str, Unfit]) -> list[Step]:
    """With the steps of these names in a form that holds what their guards found."""

    def without_gaps(step: Step) -> list[Step]:
        conv = step.source
        if not isinstance(conv, Conv) or not conv.gaps or unfit.get(step.name) != Unfit.NOT_A_NUMBER:
            return [step]
        return [*filter(None, [step.before]), replace(step, source=as_reduction(conv), before=None)]

    return widened([one for step in steps for one in without_gaps(step)], unfit)


def stored_elements(steps: Sequence[Step]) -> dict[Storage, str]:
    """A tensor is stored as halves if a half convolution reads it, or if it is a convolution's large output.

    Sums, masks and other formulas thus stay float32 at any size. So do the scores that a softmax reads.
    """
    convolved = {conv.input: ELEMENTS[conv.layer.dtype] for conv in filter(None, map(_layer_of, steps))}
    halves = {step.out.storage for step in steps if isinstance(step.source, Conv)}
    halves -= {step.out.storage for step in steps if step.wide}
    halves -= {storage for step in steps if "exp" in step.operations for storage in step.reads}

    def element(storage: Storage) -> str:
        if storage.name:
            return storage.element
        half = storage in halves and storage.element == "float16" and storage.size > _SMALL
        return convolved.get(storage) or ("float16" if half else "float32")

    return {storage: element(storage) for step in steps for storage in (step.out.storage, *step.reads)}


def rounded_weights(weights: Array, element: str) -> Array:
    rounded = np.ascontiguousarray(weights, element)
    if element != "float16" or weights.size > _SMALL or weights.ndim != 4 or weights[0, 0].size == 1:
        return rounded
    # Neighbouring pixels are alike, so what counts most is each filter's sum. Its smallest weight has the
    # finest steps, and takes up what the rounding lost. Large layers average their errors out anyway.
    filters = rounded.reshape(-1, weights[0, 0].size).copy()
    smallest = np.arange(len(filters)), np.abs(filters).argmin(axis=1)
    filters[smallest] += (weights.astype(np.float32) - rounded).reshape(filters.shape).sum(axis=1)
    return filters.reshape(weights.shape)


def _layer_of(step: Step) -> Conv | None:
    """The step's convolution, if that reads its input from memory."""
    return step.source if isinstance(step.source, Conv) and not step.before else None
