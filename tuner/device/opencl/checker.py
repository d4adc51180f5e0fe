"""Checks a plan's output against the reference, through pyopencl."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tuner.device.measure.answers import Answers, Region, host_threads
from tuner.device.opencl.executor import Executor, LoadedPlan
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.tensor import Task
from tuner.kernels.reference.problem import Problem


class Checker:
    """The random operands that `answers` belong to, on the device."""

    def __init__(self, executor: Executor, answers: Answers) -> None:
        self._executor, self._task, self.answers = executor, Task.of(answers.layer), answers
        problem = Problem(answers.layer, answers.seed)
        self.memory = {buffer.name: executor.allocate(buffer) for buffer in self._task.buffers}
        executor.write(self.memory["input"], problem.input_pieces())
        executor.write(self.memory["weights"], [problem.operands.weights])
        executor.write(self.memory["epilogue"], [problem.operands.epilogue(answers.layer)])

    @staticmethod
    def size_bytes(layer: Layer) -> int:
        """Of its buffers on the device."""
        return sum(buffer.size_bytes for buffer in Task.of(layer).buffers)

    def load(self, plan: Plan) -> LoadedPlan:
        return self._executor.load(plan, self.memory)

    def poison(self, loaded: LoadedPlan) -> None:
        for buffer in loaded.plan.buffers:
            if buffer.role in ("output", "workspace"):
                self._executor.fill(loaded.memory[buffer.name], self.answers.poison, buffer.size_bytes)

    def errors(self, loaded: LoadedPlan) -> tuple[float, float]:
        """The last run's error in the norm and at its worst element. Raises Fault for a stray write."""
        regions, starts, threads = self.answers.regions, self.answers.starts, host_threads()
        differences: list[tuple[float, float]] = []
        with ThreadPoolExecutor(threads) as pool:
            each = pool.map if self.answers.whole else map  # a sample takes less time than starting threads
            for first in range(0, len(regions), 2 * threads):  # which bounds the memory
                part = slice(first, first + 2 * threads)
                differences += each(self._difference, map(self._read, regions[part]), starts[part])
        squares, worst = zip(*differences, strict=True)
        return self.answers.errors(loaded.overrun(), sum(squares), max(worst))

    def _difference(self, given: Array, start: int) -> tuple[float, float]:
        """The sum of the squares, and the largest."""
        with np.errstate(all="ignore"):
            difference = self.answers.read(start, given.size).reshape(given.shape) - given
            return float(np.vdot(difference, difference)), max(
                float(difference.max()), -float(difference.min())
            )

    def _read(self, region: Region) -> Array:
        first, count, pitch, rows, row_pitch, length = region
        blocks = self._executor.read(
            self.memory["output"], self._task.element, first, region.reach, count, pitch
        )
        size = blocks.itemsize
        return as_strided(blocks, (count, rows, length), (region.reach * size, row_pitch * size, size))

    def check(self, plan: Plan) -> tuple[float, float]:
        loaded = self.load(plan)
        self.poison(loaded)
        loaded.launch()
        return self.errors(loaded)
