"""Checks a plan's output against the reference."""

import math
import os
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from tempfile import SpooledTemporaryFile

import numpy as np
from numpy.lib.stride_tricks import as_strided
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from tuner.device.executor import Executor, LoadedPlan
from tuner.kernels.errors import Fault
from tuner.kernels.layer import Layer
from tuner.kernels.operands import Array
from tuner.kernels.outcome import Status
from tuner.kernels.plan import Plan
from tuner.kernels.problem import Problem
from tuner.kernels.reference import Box
from tuner.kernels.tensor import Task


class Checker:
    """A layer's random operands on the device, with the answer for all of its output or for a sample.

    The answer is kept rounded to float32, which adds 3e-8 to an error, and in a file once it is large.
    """

    def __init__(self, executor: Executor, layer: Layer, seed: int, *, whole: bool) -> None:
        self._executor, self._task = executor, Task.of(layer)
        problem = Problem(layer, seed)
        self.memory = {buffer.name: executor.allocate(buffer) for buffer in self._task.buffers}
        executor.write(self.memory["input"], problem.input_pieces())
        executor.write(self.memory["weights"], [problem.operands.weights])
        executor.write(self.memory["epilogue"], [problem.operands.epilogue(layer)])
        self._boxes = problem.strips() if whole else problem.sample()
        # Both are NaN or huge as floats. An 8-bit answer may equal one of them, but not both.
        self._poison = 0x7F if whole else 0xFF
        self._answers = SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        weakref.finalize(self, self._answers.close)
        self._squares = self._largest = 0.0
        for answer in _answers(problem, self._boxes):
            self._answers.write(answer.data)
            self._squares += float(np.vdot(answer, answer))
            self._largest = max(self._largest, float(answer.max()), -float(answer.min()))

    @staticmethod
    def size_bytes(layer: Layer) -> int:
        """Of its buffers on the device."""
        return sum(buffer.size_bytes for buffer in Task.of(layer).buffers)

    def load(self, plan: Plan) -> LoadedPlan:
        return self._executor.load(plan, self.memory)

    def poison(self, loaded: LoadedPlan) -> None:
        for buffer in loaded.plan.buffers:
            if buffer.role in ("output", "workspace"):
                self._executor.fill(loaded.memory[buffer.name], self._poison, buffer.size_bytes)

    def errors(self, loaded: LoadedPlan) -> tuple[float, float]:
        """The last run's error in the norm and at its worst element. Raises Fault for a stray write."""
        if name := loaded.overrun():
            raise Fault(Status.WRONG, f"it wrote past the end of the buffer '{name}'")
        squares = worst = 0.0
        self._answers.seek(0)
        with np.errstate(all="ignore"):
            for box in self._boxes:
                given = self._read(box)
                answer = np.frombuffer(self._answers.read(4 * given.size), np.float32)
                difference = answer.reshape(given.shape) - given
                squares += float(np.vdot(difference, difference))
                worst = max(worst, float(difference.max()), -float(difference.min()))
        if not math.isfinite(squares):
            return math.inf, math.inf
        return math.sqrt(squares / (self._squares or 1)), worst / (self._largest or 1)

    def _read(self, box: Box) -> Array:
        """In the layer's layout."""
        out, memory = self._task.output, self.memory["output"]
        (images, rows, columns), channels = box.shape, self._task.layer.out_channels
        first = box.images[0] * out.stride.batch + box.rows[0] * out.stride.y + box.columns[0] * out.stride.x
        element, size = out.buffer.element, np.dtype(out.buffer.element).itemsize
        if not out.planar:
            lines = self._executor.read(
                memory, element, first, columns * channels, images * rows, out.stride.y
            )
            return lines.reshape(*box.shape, channels)
        reach = (rows - 1) * out.stride.y + columns
        planes = self._executor.read(memory, element, first, reach, images * channels, out.stride.channel)
        strides = (channels * reach * size, reach * size, out.stride.y * size, size)
        return as_strided(planes, (images, channels, rows, columns), strides)

    def check(self, plan: Plan) -> tuple[float, float]:
        loaded = self.load(plan)
        self.poison(loaded)
        loaded.repeat(1)
        return self.errors(loaded)


def _answers(problem: Problem, boxes: list[Box]) -> Iterator[Array]:
    """In the layer's layout. Threads take a strip each, which scales better than threads within BLAS."""

    def answer(box: Box) -> Array:
        values = problem.reference(box)
        return np.ascontiguousarray(
            np.moveaxis(values, 3, 1) if problem.layer.layout == "nchw" else values, np.float32
        )

    threads = min(os.cpu_count() or 1, 16)
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(boxes), 2 * threads):
            yield from pool.map(answer, boxes[first : first + 2 * threads])
