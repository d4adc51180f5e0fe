"""The sizes that follow from the parameters of the matrix-unit forms."""

import math

from tuner.kernels.core.space import Params
from tuner.kernels.core.tensor import ceil_div, round_up
from tuner.kernels.matmul.product import Product


def pixel_pieces(product: Product) -> int:
    return ceil_div(product.lhs.size.channel * product.element_bytes, 16)


def halo_taps(product: Product, narrow: bool = False) -> tuple[int, int, int]:
    """Returns the taps that share a piece in a halo, and the taps that are then left, down and across."""
    down, across = product.window["KERNEL_Y"], 1 if narrow else product.window["KERNEL_X"]
    most = max(1, 16 // (product.lhs.size.channel * product.element_bytes))
    fold = ceil_div(across, ceil_div(across, most))
    return fold, down, ceil_div(across, fold)


def narrow_frags(product: Product) -> int:
    """Counts the fragments that hold every channel for each tap of a row. Four lanes share them."""
    frags = ceil_div(product.window["KERNEL_X"] * ceil_div(product.columns, 4), 2)
    return round_up(frags, 2) if product.element_bytes == 1 and frags > 4 else frags  # as `wgmma` needs


def window_overhang(product: Product) -> int:
    """Returns the columns of input that a window reads beyond its first."""
    return (product.window["KERNEL_X"] - 1) * product.window["DILATION_X"]


def is_corrected(product: Product, params: Params) -> bool:
    return product.element_bytes == 4 and not params.get("tf32")


class TileShape:
    """The attributes are the macros of tile.cl and gather.cl."""

    def __init__(self, product: Product, params: Params) -> None:
        family, _, kind = params["form"].partition("_")
        self.halo, self.narrow, self.warpgroups = bool(kind), kind == "narrow", family == "wgmma"
        self.corrected = is_corrected(product, params)
        self.warps_m: int = params.get("warps_m") or 4 * params["warpgroups"]
        self.warps_n: int = params.get("warps_n", 1)
        self.warps_k: int = params.get("warps_k", 1)
        self.frags_m: int = params["frags_m"]
        self.frags_n: int = params.get("frags_n") or narrow_frags(product)
        self.block_m, self.block_n = 16 * self.warps_m * self.frags_m, 8 * self.warps_n * self.frags_n
        self.loaders = 128 if self.warpgroups else self.items
        if self.halo:
            self._fit_halo(product, params)
        else:
            self.fold = self.chunk_steps = self.step_taps = 1
            self.strip = self.halo_h = self.halo_w = self.line_pitch = self.line_items = 0
            self.blocks_m = ceil_div(product.rows, self.block_m)
            self.chunk_pieces: int = 2 * self.warps_k * params["rounds"]
            self.lhs_bytes = self.block_m * self.chunk_pieces * 16
        self.chunks = ceil_div(self.depth_pieces(product), self.chunk_pieces * params["parts"])
        self.step_pieces = round_up(self.step_taps * self.chunk_pieces, 2 * self.warps_k)
        self.rhs_bytes = self.step_pieces * 16 * self.block_n * (1 + self.packs_rests)
        # Each kernel arranges its buffers in its own way: see `of`, and wgmma/schedule.py.
        self.staged = False
        self.stage_pitch = self.ahead = self.lhs_buffers = self.rhs_buffers = self.local_bytes = 0

    @classmethod
    def of(cls, product: Product, params: Params) -> "TileShape":
        """Includes the buffers of gemm_mma."""
        self, planar = cls(product, params), product.out.planar
        self.staged = self.warps_k > 1 or bool(params.get("staged"))
        # These pitches put the lanes that write a fragment's sums in different banks.
        self.stage_pitch = self.block_m + 4 if planar else self.block_n | 8
        self.rhs_buffers = min(params["stages"], self.steps)
        self.ahead = self.steps if self.steps <= params["stages"] else params["stages"] - 1
        self.lhs_buffers = min(self.chunks, 1 + ceil_div(self.ahead, self.chunk_steps))
        self.local_bytes = max(
            self.lhs_buffers * self.lhs_bytes + self.rhs_buffers * self.rhs_bytes,
            self.staged * 4 * self.warps_k * self.stage_pitch * (self.block_n if planar else self.block_m),
        )
        return self

    @property
    def items(self) -> int:
        """Returns the work-items that compute one tile."""
        return 32 * self.warps_m * self.warps_n * self.warps_k

    @property
    def packs_rests(self) -> bool:
        """`wgmma` reads the right matrix straight from local memory, so its correction must be there too."""
        return self.warpgroups and self.corrected

    @property
    def steps(self) -> int:
        return self.chunks * self.chunk_steps

    def depth_pieces(self, product: Product) -> int:
        """Returns the 16-byte pieces of the reduction that the chunks must cover."""
        return pixel_pieces(product) * (1 if self.halo else product.taps)

    def column_blocks(self, product: Product) -> int:
        """Counts those of all groups together."""
        return product.groups * ceil_div(product.columns, self.block_n)

    def tiles(self, product: Product) -> int:
        return self.blocks_m * self.column_blocks(product)

    def _fit_halo(self, product: Product, params: Params) -> None:
        window, size = product.window, product.out.size
        strip = 16 * self.frags_m if self.narrow else params["strip"]  # there, a warp has one line
        self.fold, down, across = halo_taps(product, self.narrow)
        self.strip, self.chunk_pieces, self.step_taps = strip, params["chunk"], params["step_taps"]
        self.chunk_steps = down * across // self.step_taps
        outputs = max(1, strip - self.narrow * window_overhang(product))
        self.blocks_m = ceil_div(size.x, outputs) * ceil_div(size.batch * size.y * strip, self.block_m)
        stride_y, stride_x = window["STEP_Y"], window["STEP_X"]
        span_y = (down - 1) * window["DILATION_Y"] + 1
        rows = min(_touched(self.block_m, strip), size.batch * size.y)
        images = min(_touched(self.block_m, size.y * strip), size.batch)
        self.halo_h = (rows - 1) * stride_y + span_y + (images - 1) * max(0, span_y - stride_y)
        self.halo_w = (strip - 1) * stride_x + (across - 1) * self.fold * window["DILATION_X"] + 1
        # A fragment that runs on into the next row meets the banks that it would have met in this one.
        pitch = self.chunk_pieces | 1
        self.line_pitch = 16 * (self.halo_w * pitch + (strip - self.halo_w) * pitch % 8)
        self.lhs_bytes = self.halo_h * self.line_pitch
        # Loads that pass through registers, and those of planes, need neighbours to take neighbouring pixels.
        copied = self.fold == 1 and product.lhs.channel_width(4) * product.element_bytes >= 4
        shares = [share for share in (1, 2, 4, 8, 16) if self.halo_w <= 20 * share < 20 * self.halo_w]
        self.line_items = min(
            [self.halo_w, *shares * (copied and not product.lhs.planar)], key=self._load_cost
        )

    def _load_cost(self, line_items: int) -> int:
        """Counts the busiest work-item's instructions: some to find a line, and a few for each piece."""
        lines = ceil_div(self.halo_h * line_items * self.chunk_pieces, self.loaders)
        return lines * (24 + 5 * ceil_div(self.halo_w, line_items))


def _touched(block: int, length: int) -> int:
    """Counts the most stretches of `length` that a block touches, if both are laid end to end."""
    return ceil_div(block + length - math.gcd(block, length), length)
