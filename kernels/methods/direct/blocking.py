"""The sizes that follow from the direct method's parameters."""

import math

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.space import Params
from tuner.kernels.core.tensor import LayerTensors, aligned_width, ceil_div, round_up


def is_depthwise(task: LayerTensors) -> bool:
    """Says whether a vector of output channels reads the same vector of input channels."""
    layer = task.layer
    return not task.input.planar and 1 < layer.groups == layer.in_channels == layer.out_channels


def is_wide(layer: Layer) -> bool:
    """Says whether the patch under a whole row of the kernel may be too wide for registers."""
    return layer.span[1] > 13


def unrolled_columns(layer: Layer, params: Params) -> int:
    columns: int = params.get("taps_x", layer.kernel[1])
    return columns


class Blocking:
    """Sizes of local memory are in elements, and zero without a halo."""

    def __init__(self, task: LayerTensors, params: Params) -> None:
        layer, vector, item_k = task.layer, params["vector"], params["item_k"]
        halo = params["form"] == "halo"
        self.items = params["group_y"] * params["group_x"] * params["group_k"]
        self.block_y = params["group_y"] * params["item_y"]
        self.block_x = params["group_x"] * params["item_x"]
        self.block_k = params["group_k"] * item_k
        self.depthwise = is_depthwise(task) and not halo
        # Lanes past item_k are never stored, so compilers for scalar GPUs drop them.
        self.k_width = min(vector, 1 << (item_k - 1).bit_length())
        if self.depthwise:
            self.k_width = aligned_width(vector, item_k, *task.input.stride[:3])
        self.vectors = ceil_div(item_k, self.k_width)  # of sums, for one pixel of one work-item
        tap_weights = self.vectors * params["group_k"] * self.k_width
        self.chunk_weights = params["step_c"] * layer.kernel[0] * layer.kernel[1] * tap_weights
        self.row_width = 1
        self.tile_h = self.tile_w = self.tile_pitch = self.tile_plane = self.tile_size = self.local_size = 0
        if halo:
            if unrolled_columns(layer, params) == layer.kernel[1]:
                self.row_width = aligned_width(4, vector, params["item_x"] * layer.stride[1])
            self.tile_h = (self.block_y - 1) * layer.stride[0] + layer.span[0]
            self.tile_w = (self.block_x - 1) * layer.stride[1] + layer.span[1]
            self.tile_pitch = round_up(self.tile_w, self.row_width)
            # An odd number of vectors in a plane spreads one pixel's channels over the banks.
            self.tile_plane = (self.tile_h * self.tile_pitch // self.row_width | 1) * self.row_width
            self.tile_size = round_up(params["step_c"] * self.tile_plane, vector)
            staged = params.get("stage", 0) * params["group_y"] * self.block_x * self.block_k
            self.local_size = max(self.tile_size + self.chunk_weights, staged)


def fits_at_once(task: LayerTensors, params: Params) -> bool:
    """Says whether all_at_once.cl applies.

    A joined launch leaves about a hundred registers for its values.
    """
    layer, blocking = task.layer, Blocking(task, params)
    if not blocking.depthwise or layer.dtype != "f16" or blocking.k_width == 1 or blocking.items % 32:
        return False
    outputs, axes = (params["item_y"], params["item_x"]), zip(layer.stride, layer.span, strict=True)
    pixels = math.prod(
        (own - 1) * min(stride, span) + span for own, (stride, span) in zip(outputs, axes, strict=True)
    )
    unrolled = (params["taps_y"], unrolled_columns(layer, params)) == layer.kernel
    registers = (pixels // 2 + math.prod(outputs)) * params["item_k"]
    return unrolled and registers <= 100 and blocking.chunk_weights <= 8192
