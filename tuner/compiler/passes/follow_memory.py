"""Has a formula go through its positions as they lie in its output, and lays constants out in that order.

Where the output's last axis is short, as the three colours of an image are, it follows an input instead.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tuner.compiler.graph.builder import as_view
from tuner.compiler.passes.uses import transposed
from tuner.kernels.core.target import Target
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.positions import widest
from tuner.kernels.steps.reduction import ELEMENTWISE
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import View


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    return list(map(_in_memory_order, steps))


def _in_memory_order(step: Step) -> Step:
    if step.source is ELEMENTWISE:
        views = [step.out, *(view for view in step.formula.views if view.size == view.storage.size)]
        orders = (transposed(step, view.index.order) for view in views)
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
