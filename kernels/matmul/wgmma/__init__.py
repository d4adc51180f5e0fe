"""The forms `wgmma`, `wgmma_halo` and `wgmma_narrow`, for the matrix units of NVIDIA's Hopper GPUs."""

from dataclasses import replace

from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.matmul.mma.tile import Tile
from tuner.kernels.matmul.product import Product
from tuner.kernels.matmul.wgmma.guesses import hints, is_likely_best
from tuner.kernels.matmul.wgmma.instructions import BINARY_EDITS, instruction_defines
from tuner.kernels.matmul.wgmma.schedule import REGISTERS, WarpgroupSchedule
from tuner.kernels.matmul.wgmma.space import FORMS, bounds, forms, parameters

__all__ = ["FORMS", "bounds", "forms", "hints", "is_likely_best", "parameters", "plan"]


def plan(product: Product, params: Params, target: Target) -> Plan:
    schedule = WarpgroupSchedule(product, params, target)
    shape, registers = schedule.shape, REGISTERS[params["warpgroups"]]
    trades = schedule.registers + 24 > registers.at_start > registers.loading
    tile = Tile(product, params, shape, target)
    defines = instruction_defines(shape.frags_n) | {
        "WORKERS": schedule.workers,
        "BATCH": params["batch"],
        "STAGGER": params["stagger"],
        "SUMMING_REGISTERS": registers.summing,
        "LOADER_REGISTERS": registers.loading * trades,
    }
    files = ["wgmma/hopper", *["wgmma/meeting"] * (params["parts"] > 1)]
    code = replace(tile.program(defines, *files, last="wgmma/wgmma"), binary_edits=BINARY_EDITS)
    launched = (schedule.workers * schedule.panels, shape.items + shape.loaders)
    return tile.plan(code, "gemm_wgmma", replace(tile.parts, launched=launched, counters=shape.warps_m))
