"""Where launches cost more than the work, a 1x1 convolution shares its launch with the step before it."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ELEMENTS
from tuner.kernels.operators.launches import count_taps
from tuner.kernels.operators.pair import best_blocking, sizes_of
from tuner.kernels.operators.steps import Conv, Reduction, Step
from tuner.kernels.operators.view import Index, View
from tuner.model.fusion import Uses
from tuner.model.graph.builder import Graph
from tuner.model.graph.convolutions import Window, convolve_by_reduction

# For each compute unit of a GPU. The untuned kernel of a pair does about this many in the time of a launch.
_OPERATIONS = 400_000


def most_operations(target: Target) -> int:
    """Of a pair. On a CPU, a launch costs next to nothing beside the work."""
    return _OPERATIONS * target.compute_units if target.kind == "gpu" else 0


def pair(steps: Sequence[Step], target: Target) -> list[Step]:
    """From the end, so that the two products of a squeeze-and-excite block pair up, not its pooling."""
    uses, most = Uses(steps), most_operations(target)
    for step in reversed(steps):
        conv = step.source
        if not isinstance(conv, Conv) or not _is_pointwise(conv.layer) or conv.layer.operations > most:
            continue
        writers = uses.writers[conv.input]
        if len(writers) != 1 or uses.readers[conv.input] != {step} or step.formula.reading(conv.input):
            continue
        before = _as_first_step(writers[0])
        if not before:
            continue
        taps = count_taps(before.source) if isinstance(before.source, Reduction) else 1
        small = conv.layer.operations + 2 * taps * conv.input.size <= most
        if small and best_blocking(sizes_of(step, before, conv), target):
            uses.merge(conv.input, step, [replace(step, before=before)])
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
    depthwise = layer.groups == layer.in_channels == layer.out_channels
    if not depthwise and not (_is_pointwise(layer) and layer.height == layer.width == 1):
        return None
    graph = Graph(layer.dtype)
    x = View(source.input, Index.dense(layer.input_shape)).transpose((0, 3, 1, 2))
    window = Window(layer.stride, layer.dilation, [layer.padding[:2], layer.padding[2:]])
    weights = source.weights.astype(ELEMENTS[layer.dtype])  # as the layer alone would have them
    y = convolve_by_reduction(graph, x, weights, window, layer.groups)
    reduction = graph.steps[0].source
    if not isinstance(reduction, Reduction) or y.index != Index.dense(y.shape, (0, 2, 3, 1)):
        return None
    return replace(step, source=replace(reduction, result=source.result))
