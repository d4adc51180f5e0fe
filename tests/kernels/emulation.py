"""Runs the matrix-unit kernels on Intel's CPU runtime, with only their PTX instructions replaced."""

from dataclasses import replace
from pathlib import Path

from tuner.kernels.core.plan import Program
from tuner.kernels.core.source import _code

SMALL_TILE = {"warps_m": 1, "warps_n": 1, "warps_k": 1, "frags_m": 1, "frags_n": 2, "parts": 1, "staged": 0}
SMALL_TILE |= {"rounds": 1, "chunk": 2, "step_taps": 1, "tf32": 0}  # the emulation is slow to build


def emulated(plan):
    real, stand_in = _code("matmul/mma/ptx.cl"), Path(__file__).with_name("emulated_ptx.cl").read_text()

    def swapped(launches):
        return tuple(
            replace(one, program=Program(one.program.source.replace(real, stand_in), one.program.options))
            for one in launches
        )

    return replace(plan, prepare=swapped(plan.prepare), run=swapped(plan.run))
