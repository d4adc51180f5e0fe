"""The forms `wgmma`, `wgmma_halo` and `wgmma_narrow`, for the matrix units of NVIDIA's Hopper GPUs."""

from dataclasses import replace

from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.matmul.feature import HALVES, Feature
from tuner.kernels.matmul.mma.tile import Tile
from tuner.kernels.matmul.product import Product
from tuner.kernels.matmul.wgmma.guesses import hints, is_likely_best
from tuner.kernels.matmul.wgmma.instructions import BINARY_EDITS, instruction_defines
from tuner.kernels.matmul.wgmma.schedule import REGISTERS, WarpgroupSchedule
from tuner.kernels.matmul.wgmma.space import FORMS, bounds, forms, parameters

__all__ = ["FEATURES", "FORMS", "bounds", "forms", "hints", "is_likely_best", "parameters", "plan"]

# Later GPUs have other instructions in its place. The probe's weights fill all the local memory that
# these forms may use, and pass through it more than once.
FEATURES = {
    "wgmma": Feature(
        lambda claims: claims.nvidia == 90,
        replace(HALVES, in_channels=128, out_channels=128),
        {"form": "wgmma", "warpgroups": 2, "frags_m": 1, "frags_n": 16, "rounds": 1, "parts": 1},
    )
}


def plan(product: Product, params: Params, target: Target) -> Plan:
    schedule = WarpgroupSchedule(product, params, target)
    shape, registers = schedule.shape, REGISTERS[params["warpgroups"]]
    trades = schedule.registers + 24 > registers.at_start > registers.loading
    tile = Tile(product, params, shape, target)
    defines = instruction_defines(shape.frags_n) | {
        "WORKERS": schedule.workers,
        "BATCH": params["batch"],
        "STAGGER": params["stagger"],
        "REGISTERS": schedule.registers,
        "SUMMING_REGISTERS": registers.summing,
        "LOADER_REGISTERS": registers.loading * trades,
    }
    files = ["wgmma/hopper", *["wgmma/meeting"] * (params["parts"] > 1)]
    code = replace(tile.program(defines, *files, last="wgmma/wgmma"), binary_edits=BINARY_EDITS)
    launched = (schedule.workers * schedule.panels, shape.items + shape.loaders)
    return tile.plan(code, "gemm_wgmma", replace(tile.parts, launched=launched, counters=shape.warps_m))
