"""The sizes that follow from the parameters of the matrix-unit forms."""

import math
from dataclasses import dataclass

from tuner.kernels.core.plan import ITEM_BYTES
from tuner.kernels.core.space import Params
from tuner.kernels.core.tensor import ceil_div, round_up
from tuner.kernels.matmul.product import Product


def element_bytes(product: Product) -> int:
    return ITEM_BYTES[product.lhs.buffer.element]


def pixel_pieces(product: Product) -> int:
    return ceil_div(product.lhs.size.channel * element_bytes(product), 16)


def halo_taps(product: Product) -> tuple[int, int, int]:
    """The taps that share a piece in a halo, and the taps that are then left, down and across."""
    down, across = int(product.window["KERNEL_Y"]), int(product.window["KERNEL_X"])
    most = max(1, 16 // (product.lhs.size.channel * element_bytes(product)))
    fold = ceil_div(across, ceil_div(across, most))
    return fold, down, ceil_div(across, fold)


@dataclass(slots=True)
class Shape:
    """The fields are the macros of mma.cl and gather.cl."""

    halo: bool
    block_m: int
    block_n: int
    staged: bool
    stage_pitch: int
    blocks_m: int = 0
    fold: int = 1
    chunk_pieces: int = 0
    chunks: int = 0
    chunk_steps: int = 1
    step_taps: int = 1
    step_pieces: int = 0
    strip: int = 0
    halo_h: int = 0
    halo_w: int = 0
    line_pitch: int = 0
    lhs_bytes: int = 0
    ahead: int = 0
    lhs_buffers: int = 0
    rhs_buffers: int = 0
    local_bytes: int = 0

    @classmethod
    def of(cls, product: Product, params: Params) -> "Shape":
        block_m, block_n = (
            16 * params["warps_m"] * params["frags_m"],
            8 * params["warps_n"] * params["frags_n"],
        )
        slices, planar = params["warps_k"], product.out.planar
        # These pitches put the lanes that write a fragment's sums in different banks.
        stage_pitch = block_m + 4 if planar else block_n | 8
        self = cls(
            params["form"] == "mma_halo", block_m, block_n, slices > 1 or bool(params["staged"]), stage_pitch
        )
        if self.halo:
            self._fit_halo(product, params)
        else:
            self.blocks_m = ceil_div(product.rows, block_m)
            self.chunk_pieces = 2 * slices * params["rounds"]
            self.lhs_bytes = block_m * self.chunk_pieces * 16
        self.chunks = ceil_div(self.depth_pieces(product), self.chunk_pieces * params["parts"])
        self.step_pieces = round_up(self.step_taps * self.chunk_pieces, 2 * slices)
        self.rhs_buffers = min(params["stages"], self.steps)
        self.ahead = self.steps if self.steps <= params["stages"] else params["stages"] - 1
        self.lhs_buffers = min(self.chunks, 1 + ceil_div(self.ahead, self.chunk_steps))
        self.local_bytes = max(
            self.lhs_buffers * self.lhs_bytes + self.rhs_buffers * self.step_pieces * 16 * block_n,
            self.staged * 4 * slices * stage_pitch * (block_n if planar else block_m),
        )
        return self

    @property
    def steps(self) -> int:
        return self.chunks * self.chunk_steps

    def depth_pieces(self, product: Product) -> int:
        """The 16-byte pieces of the reduction that the chunks must cover."""
        return pixel_pieces(product) * (1 if self.halo else product.taps)

    def tiles(self, product: Product) -> int:
        return product.groups * self.blocks_m * ceil_div(product.columns, self.block_n)

    def _fit_halo(self, product: Product, params: Params) -> None:
        window, size, strip = product.window, product.out.size, params["strip"]
        self.fold, down, across = halo_taps(product)
        self.strip, self.chunk_pieces, self.step_taps = strip, params["chunk"], params["step_taps"]
        self.chunk_steps = down * across // self.step_taps
        self.blocks_m = ceil_div(size.x, strip) * ceil_div(size.batch * size.y * strip, self.block_m)
        stride_y, stride_x = int(window["STEP_Y"]), int(window["STEP_X"])
        span_y = (down - 1) * int(window["DILATION_Y"]) + 1
        rows = min(_touched(self.block_m, strip), size.batch * size.y)
        images = min(_touched(self.block_m, size.y * strip), size.batch)
        self.halo_h = (rows - 1) * stride_y + span_y + (images - 1) * max(0, span_y - stride_y)
        self.halo_w = (strip - 1) * stride_x + (across - 1) * self.fold * int(window["DILATION_X"]) + 1
        # A fragment that runs on into the next row meets the banks that it would have met in this one.
        pitch = self.chunk_pieces | 1
        self.line_pitch = 16 * (self.halo_w * pitch + (strip - self.halo_w) * pitch % 8)
        self.lhs_bytes = self.halo_h * self.line_pitch


def _touched(block: int, length: int) -> int:
    """The most stretches of `length` that a block touches, when both are laid end to end from zero."""
    return ceil_div(block + length - math.gcd(block, length), length)
