"""A convolution operator of a model graph as a layer, with what follows it fused in."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tuner.errors import InputError
from tuner.kernels.core.layer import ACTIVATIONS, Layer, same_padding

BIAS = "bias"  # an operator that folds into the weights and the bias, such as batch normalisation
TRANSPARENT = "transparent"  # one that a runtime removes, such as an identity or a constant scale
OTHER = "other"


def convolution(
    name: str,
    data: Sequence[int],
    weights: Sequence[int],
    *,
    stride: Sequence[int],
    dilation: Sequence[int],
    padding: str | Sequence[int],
    groups: int,
    layout: str,
    bias: bool,
) -> Layer:
    """`data` is (batch, channels, *space) and `weights` is (out, in / groups, *space), with 1 or 2 axes.

    `padding` is (before, after) for each axis, `same`, or `same_lower` with an odd pixel before.
    One axis becomes the width.
    """
    axes = len(weights) - 2
    if axes not in (1, 2) or len(data) != len(weights):
        raise InputError(f"an input of rank {len(data)} does not go with weights of rank {len(weights)}")
    if (
        len(stride) != axes
        or len(dilation) != axes
        or not (isinstance(padding, str) or len(padding) == 2 * axes)
    ):
        raise InputError(f"its strides, dilations or pads are not for {axes} axes")
    if data[1] != weights[1] * groups:
        raise InputError(
            f"its input has {data[1]} channels, but its weights take {weights[1] * groups} "
            f"(sizes are in {layout.upper()} order)"
        )
    size, kernel, stride, dilation = ((1, *pair)[-2:] for pair in (data[2:], weights[2:], stride, dilation))
    if isinstance(padding, str):
        padding = same_padding(size, kernel, stride, dilation, odd_first=padding == "same_lower")
    top, bottom, left, right = (0, 0, *padding)[-4:]
    return Layer(
        height=size[0],
        width=size[1],
        in_channels=data[1],
        out_channels=weights[0],
        kernel=(kernel[0], kernel[1]),
        batch=data[0],
        stride=(stride[0], stride[1]),
        padding=(top, bottom, left, right),
        dilation=(dilation[0], dilation[1]),
        groups=groups,
        layout=layout,
        bias=bias,
        name=name,
    )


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
    return "relu" if low == 0 and (high is None or high > 3e38) else OTHER


def per_channel(shape: Sequence[int | None] | None, channel_axis: int) -> bool:
    """Whether a tensor varies only along `channel_axis`, which counts from the end as broadcasting does."""
    return shape is not None and all(
        size == 1 for axis, size in enumerate(shape, -len(shape)) if axis != channel_axis
    )
