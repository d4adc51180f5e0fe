"""The forms `mma`, `mma_halo` and `mma_narrow`, which use NVIDIA's matrix units through inline PTX."""

from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.matmul.mma.shape import TileShape
from tuner.kernels.matmul.mma.space import FORMS, bounds, forms, hints, parameters
from tuner.kernels.matmul.mma.tile import Tile
from tuner.kernels.matmul.product import Product

__all__ = ["FORMS", "bounds", "forms", "hints", "parameters", "plan"]


def plan(product: Product, params: Params, target: Target) -> Plan:
    tile = Tile(product, params, TileShape.of(product, params), target)
    return tile.plan(tile.program({}, last="mma/mma"), "gemm_mma", tile.parts)
