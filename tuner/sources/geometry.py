"""Windows and padding as the formats state them."""

from collections.abc import Sequence

from tuner.kernels.errors import InputError


def span(kernel: int, dilation: int) -> int:
    return (kernel - 1) * dilation + 1


def same_padding(
    size: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    *,
    odd_first: bool = False,
) -> tuple[int, ...]:
    """(before, after) of each axis, for an output of ceil(size / stride). An odd pixel goes after."""
    if min(stride) < 1:
        raise InputError(f"stride must be at least 1, not {min(stride)}")
    padding: list[int] = []
    for length, taps, step, gap in zip(size, kernel, stride, dilation, strict=True):
        total = max((length - 1) // step * step + span(taps, gap) - length, 0)
        before = (total + odd_first) // 2
        padding += before, total - before
    return tuple(padding)
