"""Has a formula go through its positions as they lie in its output, and lays constants out in that order.

Where the output's last axis is short, as the three colours of an image are, it follows an input instead.
A large GPU does not, since scattered stores cost it far more than scattered reads. A reduction that
enlarges its input, as a resize does, writes far more than it reads, and so it follows its output too.
"""

from collections.abc import Sequence
from dataclasses import replace

from tuner.compiler.graph.builder import as_view
from tuner.compiler.graph.integers import values_of
from tuner.compiler.passes.uses import transposed
from tuner.kernels.core.target import Target
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.positions import widest
from tuner.kernels.steps.reduction import ELEMENTWISE, Reduction
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Index, View


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    return [_in_memory_order(step, target) for step in steps]


def _in_memory_order(step: Step, target: Target) -> Step:
    if step.source is ELEMENTWISE:
        inputs = (view for view in step.formula.views if view.size == view.storage.size)
        views = [step.out, *(() if target.is_large_gpu else inputs)]
        orders = (transposed(step, view.index.order) for view in views)
        step = max(orders, key=lambda one: widest(4, [one.out, *one.formula.views]))
    elif isinstance(step.source, Reduction) and all(one.size < step.out.size for one in step.reads):
        step = _along_output(step, step.source)
    constants = (view for view in step.formula.views if view.storage.values is not None and view.plain)
    reordered = {view: Formula.of(as_view(values_of(view)).broadcast(view.shape)) for view in constants}
    return replace(step, formula=step.formula.substituted(step.formula.shape, reordered))


def _along_output(step: Step, source: Reduction) -> Step:
    terms, order, axes = source.terms, step.out.index.order, step.out.ndim
    if terms.formula.shape[: -terms.axes] != step.out.shape:
        return step
    taps = range(axes, axes + terms.axes)
    source = replace(source, terms=terms.of(terms.formula.moved(lambda one: one.transposed([*order, *taps]))))
    step = transposed(step, order)
    result = Formula.of(View(source.result, Index.dense(step.out.shape)))
    formula = step.formula.substituted(
        step.out.shape, dict.fromkeys(step.formula.reading(source.result), result)
    )
    return replace(step, source=source, formula=formula)
