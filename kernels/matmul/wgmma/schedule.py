"""How gemm_wgmma deals tiles to work-groups, and divides their local memory."""

from typing import NamedTuple

from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.matmul.mma.shape import TileShape
from tuner.kernels.matmul.product import Product

LOCAL_BYTES = (227 << 10) - 128  # what Hopper gives one work-group, less what the driver keeps
_GATE_BYTES = 16
_MOST_BUFFERS = 48  # setting up more gates delays the start


class Registers(NamedTuple):
    """A work-item has so many. Loaders can give some of theirs to those that sum."""

    at_start: int
    summing: int
    loading: int
    planned: int  # the most that a tile may need. A whole model's formulas take a few more.


# By the warpgroups that sum.
REGISTERS = {
    1: Registers(255, 255, 255, 255),
    2: Registers(168, 224, 56, 224),
    3: Registers(128, 152, 56, 152),
    4: Registers(96, 104, 64, 92),
}


class WarpgroupSchedule:
    """wgmma.cl describes it. A panel is one block of columns and one part of the reduction."""

    def __init__(self, product: Product, params: Params, target: Target) -> None:
        self.shape = shape = TileShape(product, params)
        parts, units = params["parts"], target.compute_units
        self.panels = shape.column_blocks(product) * parts
        self.workers = shape.blocks_m if parts > 1 else _workers(self.panels, shape.blocks_m, units)
        self.passes = ceil_div(shape.blocks_m, self.workers)
        shape.lhs_buffers = min(params["buffers"], self.passes * shape.chunks)
        left_bytes = shape.lhs_buffers * (shape.lhs_bytes + _GATE_BYTES)
        step_bytes = shape.rhs_bytes + _GATE_BYTES
        shape.rhs_buffers = min(shape.steps, max(2, (LOCAL_BYTES - left_bytes) // step_bytes), _MOST_BUFFERS)
        shape.local_bytes = left_bytes + shape.rhs_buffers * step_bytes
        operands = 4 * shape.frags_m * min(shape.step_pieces // 2, 2 * params["batch"])
        # A summing work-item needs roughly so many.
        self.registers = (4 * shape.frags_m * shape.frags_n + operands) * (1 + shape.corrected) + 20


def _workers(panels: int, tiles: int, units: int) -> int:
    """Counts each panel's workers so that they end soonest, if a start costs half a pass."""
    counts = (min(tiles, max(1, waves * units // panels)) for waves in range(1, 5))
    return min(counts, key=lambda count: ceil_div(count * panels, units) * (ceil_div(tiles, count) + 0.5))
