"""Which method is likely to be fastest before anything is measured. Exported code holds the same tree."""

from functools import lru_cache

from tuner.kernels.choosing.decision import Leaf, Split, TreeNode
from tuner.kernels.core.plan import ITEM_BYTES
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ELEMENTS
from tuner.kernels.matmul.matrix.instructions import instructions

_USUAL = Leaf(("implicit-gemm", "direct", "gemm", "winograd", "fft"))
_DIRECT = Leaf(("direct", "implicit-gemm", "gemm", "winograd", "fft"))
_WINOGRAD = Leaf(("winograd", "implicit-gemm", "direct", "gemm", "fft"))


@lru_cache(maxsize=64)
def default_tree(target: Target, dtype: str) -> TreeNode:
    """Picks direct for few channels, Winograd for large layers with many, and else implicit GEMM."""
    units = target.compute_units
    narrow = _narrow(units)
    if "mma" not in target.features and ITEM_BYTES[ELEMENTS[dtype]] not in instructions(target):
        wide = _wide(least_channels=32, macs=4_000_000 * units)
        return Split("group_in_channels", 15, narrow, Split("group_out_channels", 15, narrow, wide))
    # Matrix units make multiplies so cheap that wasting some matters less, and saving some does too.
    if "wgmma" in target.features:  # Winograd's transforms then cost about what they save
        return Split("channel_pairs", 16, narrow, _USUAL)
    if dtype == "f32":
        return Split("group_out_channels", 4, narrow, _wide(least_channels=96, macs=8_000_000 * units))
    return Split("group_out_channels", 2, narrow, _USUAL)


def _narrow(compute_units: int) -> TreeNode:
    """Picks direct, unless the layer is a plain matrix product: 1x1 and without groups."""
    # Direct does not split a sum among work items, so long sums on few pixels leave the device idle.
    long_sums = Split("group_in_channels", 1, _DIRECT, Split("pixels", 32 * compute_units, _USUAL, _DIRECT))
    direct = Split("reduction", 512, _DIRECT, long_sums)
    return Split("kernel_area", 1, Split("groups", 1, _USUAL, direct), direct)


def _wide(least_channels: int, macs: int) -> TreeNode:
    """Picks Winograd, given so many channels in a group, and more multiplies than `macs`.

    With a dilation of over 12, most of a tile's outputs tend to lie outside the image.
    """
    large = Split("macs", macs, _USUAL, Split("dilation_area", 144, _WINOGRAD, _USUAL))
    by_outputs = Split("group_out_channels", least_channels - 1, _USUAL, large)
    return Split("group_in_channels", least_channels - 1, _USUAL, by_outputs)
