"""The matrix products that a method asks for."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tuner.kernels.core.epilogue import NO_EPILOGUE, Epilogue
from tuner.kernels.core.plan import ITEM_BYTES, Program
from tuner.kernels.core.source import C_TYPES, Defines, arithmetic
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors, Tensor, ceil_div
from tuner.kernels.weights.pack import Axis, PackedAxis, Weights, packed_element

_ONE_TAP = {
    "PADDED": 0,
    **{f"{name}_{axis}": 1 for name in ("KERNEL", "STEP", "DILATION") for axis in "YX"},
    "PAD_Y": 0,
    "PAD_X": 0,
}


@dataclass(frozen=True)
class Product:
    """In each group, `out` (pixels x channels) is `lhs`, seen through `window`, times `weights`."""

    lhs: Tensor
    weights: Weights
    out: Tensor
    window: Mapping[str, int] = field(default_factory=lambda: _ONE_TAP)
    epilogue: Epilogue = NO_EPILOGUE

    @classmethod
    def in_place(cls, task: LayerTensors) -> "Product":
        """Returns the whole convolution, read straight from its input."""
        return cls(task.input, Weights.given(task), task.output, task.window_defines(), task.epilogue)

    @property
    def taps(self) -> int:
        return self.window["KERNEL_Y"] * self.window["KERNEL_X"]

    @property
    def rows(self) -> int:
        return self.out.pixels

    @property
    def columns(self) -> int:
        return self.out.size.channel

    @property
    def depth(self) -> int:
        return self.taps * self.lhs.size.channel

    @property
    def groups(self) -> int:
        return self.out.size.group

    @property
    def operations(self) -> int:
        return 2 * self.groups * self.rows * self.columns * self.depth

    @property
    def is_matrix(self) -> bool:
        """Says whether row m is simply input pixel m."""
        return all(self.window[name] == _ONE_TAP[name] for name in _ONE_TAP if "DILATION" not in name)

    @property
    def element_bytes(self) -> int:
        return ITEM_BYTES[self.lhs.buffer.element]

    @property
    def rhs_element(self) -> str:
        return packed_element(self.lhs.buffer.element, centred=self.weights.centred)

    def tiles(self, rows: int, columns: int) -> int:
        """Counts the tiles of that size that cover the results of all groups."""
        return self.groups * ceil_div(self.rows, rows) * ceil_div(self.columns, columns)

    def tap_pitch(self, padded_channels: int) -> int:
        """Counts the packed rows of one tap. A left matrix of one tap has them all, without gaps."""
        return padded_channels if self.taps > 1 else self.weights.channels

    def load_width(self, most_rows: int, most_depth: int) -> int:
        """Returns the widest vector of the left matrix. It runs along the axis that is dense in memory."""
        if not self.lhs.planar:
            return self.lhs.channel_width(most_depth)
        return self.lhs.pixel_width(most_rows) if self.is_matrix else 1

    def write_width(self, most_rows: int, most_columns: int) -> int:
        return self.out.pixel_width(most_rows) if self.out.planar else self.out.channel_width(most_columns)

    def defines(self, params: Params) -> dict[str, int | str]:
        return {
            **arithmetic(self.lhs.buffer.element, bool(params.get("half_math"))),
            **self.lhs.defines("IN"),
            **self.out.defines("OUT"),
            **self.window,
            **self.epilogue.defines,
            "IN_PLANAR": self.lhs.planar,
            "RHS_TYPE": C_TYPES[self.rhs_element],
            "FLOAT_TERMS": params.get("float_terms", 0),
            "WRITE_CHANNELS": not self.out.planar,
        }

    def program(self, target: Target, defines: Defines, *names: str) -> Program:
        """`names` are of `.cl` files below matmul/. They follow operand.cl."""
        return self.epilogue.program(target, defines, *(f"matmul/{name}.cl" for name in ("operand", *names)))

    def panels(self, columns: int) -> tuple[PackedAxis, PackedAxis]:
        """Returns the slowest axes of the packed weights: the groups, and blocks of so many columns."""
        blocks = ceil_div(self.columns, columns)
        return PackedAxis(Axis.GROUP, self.groups), PackedAxis(Axis.COLUMN, blocks, columns)


def native_width(target: Target) -> int:
    """Returns the widest vector worth using: a CPU's registers, or a GPU's 16-byte loads."""
    return max(4, target.vector_width) if target.kind == "cpu" else 4
