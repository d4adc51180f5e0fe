"""What Winograd and FFT share: tiles are transformed, multiplied element by element, and transformed back.

The tiles are taken in passes of at most `pass_mb` megabytes of workspace. That keeps memory modest, and
can keep the transformed tiles in the device's cache.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from tuner.kernels.core.layer import FLOAT_DTYPES, Layer
from tuner.kernels.core.method import Requirement
from tuner.kernels.core.plan import ITEM_BYTES, Arguments, Buffer, Launch, Plan, Program
from tuner.kernels.core.source import Defines, program
from tuner.kernels.core.space import Parameter, covering
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors, ceil_div, matrices, round_up
from tuner.kernels.matmul.product import Product
from tuner.kernels.weights.pack import Weights

REQUIREMENTS = (
    Requirement("filter transform", "it needs a float type", ("dtype",), tuple((t,) for t in FLOAT_DTYPES)),
    Requirement("filter transform", "it needs a single group", ("groups",), at_most=1),
    Requirement("input transform", "it needs a stride of 1", ("stride_h", "stride_w"), at_most=1),
)


@dataclass(frozen=True)
class Tiling:
    layer: Layer
    tiles_h: int
    tiles_w: int
    elements: int  # of a transformed tile; there is one matrix product for each
    pass_mb: int
    values: int = 1  # for each channel and element: two where they are complex
    element: str = "float32"
    planar: bool = False

    @property
    def tiles(self) -> int:
        return self.layer.batch * self.tiles_h * self.tiles_w

    @property
    def tile_bytes(self) -> int:
        channels = self.layer.in_channels + self.layer.out_channels
        return ITEM_BYTES[self.element] * self.elements * self.values * channels

    @cached_property
    def pass_tiles(self) -> int:
        """Passes are made equal, and whole vectors where tiles are neighbours in memory."""
        unit = 4 if self.planar else 1
        most = max(1, (self.pass_mb << 20) // (self.tile_bytes * unit)) * unit
        return round_up(ceil_div(self.tiles, ceil_div(self.tiles, most)), unit)

    @cached_property
    def filters(self) -> Buffer:
        shape = (self.elements, self.values * self.layer.in_channels, self.values * self.layer.out_channels)
        return Buffer("filters", "temporary", shape, "float32")

    @cached_property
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

    def pass_parameter(self) -> Parameter:
        total_mb = ceil_div(self.tiles * self.tile_bytes, 1 << 20)
        return Parameter("pass_mb", covering((4, 16, 32, 64, 256, 1024, 4096), total_mb))

    def transform(
        self, task: LayerTensors, kernel: str, groups: int, target: Target, own: Defines, *files: str
    ) -> Launch:
        """Launches a `kernel` whose name ends in its stage, `input` or `output`. `own` must define ITEMS."""
        stage = kernel.partition("_")[2]
        defines = {**task.window_defines(), **self.defines(), "PLANAR": task.input.planar, **own}
        if stage == "input":
            code = program(target, defines | task.input.defines("IN") | {"FORWARD": True}, *files)
            args: Arguments = ("tiles", "input")
        else:
            code = storing_program(task, target, defines, *files)
            args = ("output", "products", "input", "weights", *task.epilogue.arguments)
        return Launch(stage, code, kernel, args, groups, own["ITEMS"])

    def plan(self, filters: Launch, forward: Launch, multiply: Plan, backward: Launch) -> Plan:
        """Both transforms get the number of the pass's first tile as a last argument."""
        run: list[Launch] = []
        for first in range(0, self.tiles, self.pass_tiles):
            before, after = (replace(launch, args=(*launch.args, first)) for launch in (forward, backward))
            run += [before, *multiply.run, after]
        buffers = (self.filters, self.product.lhs.buffer, self.product.out.buffer, *multiply.buffers)
        return Plan(buffers, (filters, *multiply.prepare), tuple(run))


def storing_program(task: LayerTensors, target: Target, own: Defines, *files: str) -> Program:
    """Makes the program that transforms back. It also sees the input, as IMAGE, to get round outliers."""
    defines = {**task.input.defines("IMAGE"), **task.output.defines("OUT"), **task.epilogue.defines, **own}
    return task.epilogue.program(target, defines, "methods/outliers.cl", *files)


def modest_pass_mb(target: Target) -> int:
    return 256 if target.kind == "gpu" and target.fast_local_memory else 16
