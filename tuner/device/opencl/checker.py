"""Checks a plan's output against the reference, through pyopencl."""

import threading

from tuner.device.measure.answers import Answers, Region
from tuner.device.opencl.executor import Executor, LoadedPlan
from tuner.errors import Fault, Status
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Plan

_CHECKING = threading.Lock()  # the reference limits the whole process's BLAS threads, and then restores them


class Checker:
    """Holds the random operands that `answers` belong to on the device, and checks plans on them."""

    def __init__(self, executor: Executor, answers: Answers) -> None:
        self._executor, self.answers, operands = executor, answers, answers.operands()
        self._output = next(buffer for buffer in operands.buffers if buffer.role == "output")
        self.size_bytes = sum(buffer.size_bytes for buffer in operands.buffers)
        self.memory = {buffer.name: executor.allocate(buffer) for buffer in operands.buffers}
        for buffer in operands.buffers:
            if buffer.role != "output":
                executor.write(self.memory[buffer.name], operands.pieces(buffer))

    def load(self, plan: Plan) -> LoadedPlan:
        return self._executor.load(plan, self.memory)

    def poison(self, loaded: LoadedPlan) -> None:
        for buffer in loaded.plan.buffers:
            if buffer.role in ("output", "workspace") and not buffer.image:
                self._executor.fill(loaded.memory[buffer.name], self.answers.poison, buffer.size_bytes)

    def errors(self, loaded: LoadedPlan) -> tuple[float, float]:
        """Returns the last run's error in the norm and at its worst. Raises Fault for a stray write."""
        return self.answers.errors(loaded.overrun(), *self.answers.differences(self._read))

    def _read(self, region: Region) -> Array:
        blocks = self._executor.read(
            self.memory["output"],
            self._output.element,
            region.first,
            region.reach,
            region.blocks,
            region.pitch,
        )
        return region._replace(pitch=region.reach).view(blocks)

    def check(self, plan: Plan) -> tuple[float, float]:
        loaded = self.load(plan)
        self.poison(loaded)
        loaded.launch()
        return self.errors(loaded)


def require_right(
    executor: Executor, layer: Layer, plan: Plan, limits: Limits, method: str, *, whole: bool
) -> None:
    """Raises Fault unless the plan is right on random values, in all of its output or in a sample."""
    guarded = Executor(executor.queue, guarded=True)
    guarded.build = executor.build
    with _CHECKING:
        answers = Answers.compute(layer, 0, whole=whole)
    error, peak_error = Checker(guarded, answers).check(plan)
    if not limits.accurate(layer.dtype, error, peak_error):
        limit = limits.error_limit(layer.dtype)
        raise Fault(Status.WRONG, f"{method} has an error of {error:.1e}; the limit is {limit:g}")
