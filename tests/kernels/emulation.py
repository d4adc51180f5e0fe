"""Runs the matrix-unit kernels on Intel's CPU runtime, with only their PTX instructions replaced."""

from dataclasses import replace
from pathlib import Path

from tuner.kernels.core.plan import Program
from tuner.kernels.core.source import _code


def emulated(plan):
    real, stand_in = _code("matmul/mma/ptx.cl"), Path(__file__).with_name("emulated_ptx.cl").read_text()

    def swapped(launches):
        return tuple(
            replace(one, program=Program(one.program.source.replace(real, stand_in), one.program.options))
            for one in launches
        )

    return replace(plan, prepare=swapped(plan.prepare), run=swapped(plan.run))
