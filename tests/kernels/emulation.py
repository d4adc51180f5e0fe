"""Runs the matrix-unit kernels on a CPU runtime, with only their special instructions replaced."""

import re
from dataclasses import replace
from pathlib import Path

from tuner.kernels.core.plan import Program
from tuner.kernels.core.source import file_code

SMALL_TILE = {"warps_m": 1, "warps_n": 1, "warps_k": 1, "frags_m": 1, "frags_n": 2, "parts": 1, "staged": 0}
SMALL_TILE |= {"rounds": 1, "chunk": 2, "step_taps": 1, "tf32": 0}  # the emulation is slow to build
_STAND_INS = {"matmul/mma/ptx.cl": "emulated_ptx.cl", "matmul/wgmma/hopper.cl": "emulated_hopper.cl"}
_STAND_INS["steps/attention/instructions.cl"] = "emulated_attention.cl"


def emulated(plan):
    run = tuple(one for launch in plan.run for one in _emulated(launch))
    return replace(plan, prepare=tuple(one for launch in plan.prepare for one in _emulated(launch)), run=run)


def _emulated(launch):
    source = launch.program.source.replace('UNROLL _Pragma("unroll")', "UNROLL ROLLED")  # for a quick build
    for real, stand_in in _STAND_INS.items():
        source = source.replace(file_code(real), Path(__file__).with_name(stand_in).read_text())
    warps = file_code("steps/attention/warp_products.cl").replace("SHARING_WARPS 1", "SHARING_WARPS 4")
    source = source.replace(file_code("steps/attention/warpgroup_products.cl"), warps)
    if (instruction := file_code("matmul/matrix/instruction.cl")) in source:
        plain = instruction.replace(", intel_reqd_sub_group_size(LANES)", "").replace("#pragma", "//")
        stand_in = Path(__file__).with_name("emulated_matrix.cl").read_text()
        head, _, kernel = source.partition(instruction)
        kernel = re.sub(r"(KERNEL void (gemm_matrix|multiply_add)[^{]*{)", r"\1 EMULATION;", kernel)
        source = f"{head}#define SUB_GROUP_SIZE LANES\n{stand_in}{plain}{kernel}"
    if not launch.program.binary_edits:
        return [replace(launch, program=Program(source, launch.program.options))]
    # Every work-item takes the loader's branch, and goes on after it.
    source = re.sub(r"if \(warpgroup == ITEMS / 128\)(.*?\n)        return;", r"\1", source, flags=re.S)
    source = re.sub(
        r"await_gate\(memory, (LEFT|RIGHT)_FULL\((.*?)\),",
        lambda found: f"await_{found[1].lower()}_full(memory, {found[2]},",
        source,
    )
    program = Program(source, "-cl-std=CL3.0 -w")  # for variables outside the kernel
    if launch.kernel != "gemm_wgmma":
        return [replace(launch, program=program)]
    return [replace(launch, program=program, local_size=launch.local_size - 128)]
