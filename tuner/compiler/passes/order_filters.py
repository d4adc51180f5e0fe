"""Reorders a convolution's filters, so that neighbouring results stay neighbours after a pixel shuffle."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tuner.compiler.passes.uses import transposed
from tuner.kernels.core.target import Target
from tuner.kernels.steps.convolution import Conv
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Index, View


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    return [_in_order(step, step.source) if type(step.source) is Conv else step for step in steps]


def _in_order(step: Step, conv: Conv) -> Step:
    shape, channels = step.out.shape, conv.layer.out_channels
    first = next((axis for axis in range(len(shape)) if np.prod(shape[axis:]) == channels), len(shape))
    own = [axis for axis in step.out.index.order if axis >= first and shape[axis] > 1]
    if own == sorted(own) or conv.layer.groups > 1:
        return step
    order = [axis for axis in range(len(shape)) if axis not in own] + own
    filters = np.arange(channels).reshape(shape[first:]).transpose([axis - first for axis in order[first:]])
    step = transposed(step, order)
    (result,) = step.formula.reading(conv.result)
    formula = step.formula.substituted(
        result.shape, {result: Formula.of(View(conv.result, Index.dense(result.shape)))}
    )
    return replace(step, formula=formula, source=replace(conv, weights=conv.weights[filters.ravel()]))
