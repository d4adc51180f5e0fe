"""Where launches cost more than the work, a 1x1 convolution shares its launch with the step before it."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.compiler.fusion import Uses
from tuner.compiler.graph.convolutions import as_reduction
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.target import Target
from tuner.kernels.steps.pair import best_blocking, sizes_of
from tuner.kernels.steps.steps import Conv, Step
from tuner.kernels.steps.view import Index

_MOST_US = 9.5  # A pair's kernel is not tuned, so it pays only while it takes less than two launches do.


def most_us(target: Target) -> float:
    """That a pair may be expected to take. On a CPU, a launch costs next to nothing beside the work."""
    return _MOST_US if target.kind == "gpu" else 0


def pair(steps: Sequence[Step], target: Target) -> list[Step]:
    """From the end, so that the two products of a squeeze-and-excite block pair up, not its pooling."""
    uses, limit_us = Uses(steps), most_us(target)
    for step in reversed(steps):
        conv = step.source
        if not isinstance(conv, Conv) or not _is_pointwise(conv.layer) or not limit_us:
            continue
        writers = uses.writers[conv.input]
        if len(writers) != 1 or uses.readers[conv.input] != {step} or step.formula.reading(conv.input):
            continue
        before = _as_first_step(writers[0])
        if not before:
            continue
        sizes = sizes_of(step, before, conv)
        if (blocking := best_blocking(sizes, target)) and blocking.expected_us(sizes, target) <= limit_us:
            uses.merge(conv.input, step, [replace(step, before=before, wide=step.wide or before.wide)])
    return uses.steps()


def _is_pointwise(layer: Layer) -> bool:
    return layer.kernel == layer.stride == (1, 1) and not any(layer.padding) and layer.groups == 1


def _as_first_step(step: Step) -> Step | None:
    """A formula or a sum. Depthwise layers become sums, and so do those on a single pixel."""
    source = step.source
    if step.before or step.out.storage.name or step.out.index != Index.dense(step.out.shape):
        return None
    if not isinstance(source, Conv):
        return None if source and source.operation != "add" else step
    layer = source.layer
    single = _is_pointwise(layer) and layer.batch == layer.height == layer.width == 1
    depthwise = layer.groups == layer.in_channels == layer.out_channels > 1
    return replace(step, source=as_reduction(source)) if single or depthwise else None
