"""What Winograd and FFT share: tiles are transformed, multiplied element by element, and transformed back.

The tiles are taken in `passes`, which bounds the workspace and can keep it in the device's cache.
"""

import math
from dataclasses import dataclass, replace

from tuner.kernels.layer import FLOAT_DTYPES, Layer
from tuner.kernels.matmul.product import Product
from tuner.kernels.method import Requirement
from tuner.kernels.pack import Weights
from tuner.kernels.plan import Buffer, Launch, Plan
from tuner.kernels.space import Bound, Parameter, covering
from tuner.kernels.target import Target
from tuner.kernels.tensor import ceil_div, matrices, round_up

REQUIREMENTS = (
    Requirement(
        "filter transform", "it needs a float type", ("dtype",), tuple((name,) for name in FLOAT_DTYPES)
    ),
    Requirement("filter transform", "it needs a single group", ("groups",), at_most=1),
    Requirement("input transform", "it needs a stride of 1", ("stride_h", "stride_w"), at_most=1),
)


@dataclass(frozen=True)
class Tiling:
    layer: Layer
    tiles_h: int
    tiles_w: int
    elements: int  # of a transformed tile; there is one matrix product for each
    passes: int = 1
    values: int = 1  # for each channel and element: two where they are complex
    element: str = "float32"
    planar: bool = False

    @property
    def tiles(self) -> int:
        return self.layer.batch * self.tiles_h * self.tiles_w

    @property
    def pass_tiles(self) -> int:
        return round_up(ceil_div(self.tiles, self.passes), 4 if self.planar else 1)

    @property
    def filters(self) -> Buffer:
        shape = (self.elements, self.values * self.layer.in_channels, self.values * self.layer.out_channels)
        return Buffer("filters", "temporary", shape, "float32")

    @property
    def product(self) -> Product:
        _, depth, columns = self.filters.shape
        return Product(
            matrices("tiles", self.element, self.elements, self.pass_tiles, depth, planar=self.planar),
            Weights.dense(self.filters),
            matrices("products", self.element, self.elements, self.pass_tiles, columns, planar=self.planar),
        )

    def defines(self) -> dict[str, int | str]:
        return {
            "TILES_H": self.tiles_h,
            "TILES_W": self.tiles_w,
            "TILES": self.tiles,
            "PASS_TILES": self.pass_tiles,
        }

    def passes_parameter(self) -> Parameter:
        """Passes of under 4 MB would only add launches."""
        return Parameter("passes", covering([2**power for power in range(11)], self._bytes() >> 22))

    def passes_bound(self) -> Bound:
        return Bound("passes", self.passes, self.tiles)

    def modest_passes(self, target: Target) -> int:
        """The fewest that keep the workspace within 256 MB and a sixteenth of the device's memory."""
        needed = self._bytes() / min(256 << 20, target.global_memory_bytes // 16)
        return 1 << max(0, math.ceil(math.log2(needed)))

    def plan(self, filters: Launch, forward: Launch, multiply: Plan, backward: Launch) -> Plan:
        """Both transforms get the number of the pass's first tile as a last argument."""
        run: list[Launch] = []
        for first in range(0, self.tiles, self.pass_tiles):
            before, after = (replace(launch, args=(*launch.args, first)) for launch in (forward, backward))
            run += [before, *multiply.run, after]
        product = self.product
        buffers = (self.filters, product.lhs.buffer, product.out.buffer, *multiply.buffers)
        return Plan(buffers, (filters, *multiply.prepare), tuple(run))

    def _bytes(self) -> int:
        return (
            4 * self.tiles * self.elements * self.values * (self.layer.in_channels + self.layer.out_channels)
        )
