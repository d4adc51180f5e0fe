"""The forms `mma`, `mma_halo` and `mma_narrow`, which use NVIDIA's matrix units through inline PTX."""

from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.matmul.feature import FLOATS, HALVES, Feature
from tuner.kernels.matmul.mma.shape import TileShape
from tuner.kernels.matmul.mma.space import FORMS, bounds, forms, hints, parameters
from tuner.kernels.matmul.mma.tile import Tile
from tuner.kernels.matmul.product import Product

__all__ = ["FEATURES", "FORMS", "bounds", "forms", "hints", "parameters", "plan"]

_DEEP = {"form": "mma", "warps_m": 2, "warps_n": 1, "warps_k": 2, "frags_m": 2, "frags_n": 3}
_DEEP |= {"rounds": 4, "stages": 4, "parts": 1}
FEATURES = {
    "mma": Feature(lambda claims: claims.nvidia >= 80, HALVES, _DEEP | {"rounds": 1}),
    # Its probe takes 88 KB, although the driver reports 48. NVIDIA's assembler refuses that for other cards.
    "large_local": Feature(lambda claims: claims.nvidia == 90, FLOATS, _DEEP),
}


def plan(product: Product, params: Params, target: Target) -> Plan:
    tile = Tile(product, params, TileShape.of(product, params), target)
    return tile.plan(tile.program({}, last="mma/mma"), "gemm_mma", tile.parts)
