"""A model's list of layers, which is a view of its graph: each convolution, with what follows it fused in."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tuner.entries import Entry, typed
from tuner.kernels.core.layer import ACTIVATIONS, Layer
from tuner.kernels.core.network import Skipped

BIAS = "bias"  # an operator that folds into the weights and the bias, such as batch normalisation
TRANSPARENT = "transparent"  # one that a runtime removes, such as an identity or a constant scale
OPAQUE = "opaque"  # one that is not understood, or that no layer can take in


class ListedNode(NamedTuple):
    """This is all that the list needs to know of a node. Tensors go by the file's own names or numbers."""

    reads: Sequence[Hashable]
    result: Hashable  # None if nothing more can be fused into it
    data: Hashable = None  # the input that it works on
    kind: str = OPAQUE  # what it does to that: BIAS, TRANSPARENT, an activation or OPAQUE
    layer: Layer | Skipped | None = None  # if it is a convolution
    dtype: str = ""  # of that layer, as the format calls it


def listed_layers(nodes: Sequence[ListedNode], outputs: Collection[Hashable]) -> Iterator[Entry]:
    readers = defaultdict[Hashable, list[ListedNode]](list)
    for node in nodes:
        for tensor in node.reads:
            readers[tensor].append(node)

    def followers(tensor: Hashable) -> Iterator[str]:
        for _ in nodes:  # a damaged graph may write one name twice, and so go round in a circle
            if tensor in outputs or [reader.data for reader in readers[tensor]] != [tensor]:
                return
            yield readers[tensor][0].kind
            tensor = readers[tensor][0].result

    for node in nodes:
        if isinstance(node.layer, Layer):
            yield typed(fused(node.layer, followers(node.result)), node.dtype)
        elif node.layer:
            yield node.layer


def fused(layer: Layer, followers: Iterable[str]) -> Layer:
    """`followers` are the kinds of the operators after `layer`, for as long as each is the only reader."""
    for kind in followers:
        if kind in ACTIVATIONS:
            return replace(layer, activation=kind)
        if kind == BIAS:
            layer = replace(layer, bias=True)
        elif kind != TRANSPARENT:
            break
    return layer


def clamp_kind(low: float | None, high: float | None) -> str:
    """None is no bound, which exporters also write as the largest float."""
    if low == 0 and high == 6:
        return "relu6"
    return "relu" if low == 0 and (high is None or high > 3e38) else OPAQUE


def per_channel(shape: Sequence[int | None] | None, channel_axis: int) -> bool:
    """Says whether a tensor varies only along `channel_axis`, which counts from the end."""
    return shape is not None and all(
        size == 1 for axis, size in enumerate(shape, -len(shape)) if axis != channel_axis
    )
