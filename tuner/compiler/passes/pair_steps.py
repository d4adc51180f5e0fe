"""Where launches cost more than the work, a 1x1 convolution shares its launch with the step before it."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.compiler.passes.uses import Uses
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.target import Target
from tuner.kernels.steps.convolution import Conv
from tuner.kernels.steps.pair import Pair
from tuner.kernels.steps.pair.blocking import best_blocking
from tuner.kernels.steps.reduction import ELEMENTWISE, Reduction
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Index

_MOST_US = 9.5  # A pair's kernel is not tuned, so it pays only while it takes less than two launches do.


def most_us(target: Target) -> float:
    """Returns the longest time that a pair may take. On a CPU, a launch costs next to nothing."""
    return _MOST_US if target.kind == "gpu" else 0


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    """It goes from the end, so that a squeeze-and-excite block pairs its two products, not its pooling."""
    uses, limit_us = Uses(steps), most_us(target)
    for step in reversed(steps):
        conv = step.source
        if not isinstance(conv, Conv) or not _is_pointwise(conv.layer) or not limit_us:
            continue
        writers = uses.writers[conv.input]
        if len(writers) != 1 or uses.readers[conv.input] != {step} or step.formula.reading(conv.input):
            continue
        if not (pair := _pair(writers[0], conv)):
            continue
        sizes = pair.sizes(step)
        if (blocking := best_blocking(sizes, target)) and blocking.expected_us(sizes, target) <= limit_us:
            uses.merge(conv.input, step, [replace(step, source=pair, wide=step.wide or pair.before.wide)])
    return uses.steps()


def _is_pointwise(layer: Layer) -> bool:
    return layer.kernel == layer.stride == (1, 1) and not any(layer.padding) and layer.groups == 1


def _pair(before: Step, conv: Conv) -> Pair | None:
    """The first step must be a formula or a sum. Depthwise layers become sums, as do those on one pixel."""
    source = before.source
    if before.out.storage.name or before.out.index != Index.dense(before.out.shape):
        return None
    if isinstance(source, Conv) and _is_small(source.layer):
        source = source.as_reduction()
    if isinstance(source, Reduction) and source.terms.operation == "add":
        return Pair(replace(before, source=source), source.terms, conv)
    return Pair(before, None, conv) if source is ELEMENTWISE else None


def _is_small(layer: Layer) -> bool:
    single = _is_pointwise(layer) and layer.batch == layer.height == layer.width == 1
    return single or layer.groups == layer.in_channels == layer.out_channels > 1
