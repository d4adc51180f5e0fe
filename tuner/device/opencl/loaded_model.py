"""A whole model's plan on a device."""

import math
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from tuner.device.opencl.executor import Executor, LoadedPlan, faults
from tuner.errors import DeviceError, Fault
from tuner.kernels.core.operands import Array
from tuner.kernels.steps.model_plan import FLAGS, ModelPlan, StepPlan

_TRIAL_RUNS = 16  # after which a command buffer stays in use only if it was the faster
_CLEARLY_SLOWER = 1.15
_PINNED_BYTES = 1 << 20  # of an output. For a larger one, the wait that pinned memory saves no longer counts.


def has_lost(recorded_s: Sequence[float], plain_s: Sequence[float]) -> bool:
    """A command buffer can take twice the time, so one that is clearly slower is given up after two runs."""
    allowed = 1 if len(recorded_s) + len(plain_s) == _TRIAL_RUNS else _CLEARLY_SLOWER
    return len(recorded_s) > 1 and min(recorded_s) >= allowed * min(plain_s)


class StepLabel(NamedTuple):
    name: str
    work: str
    dtype: str
    tuned: bool


class LoadedModel:
    """Steps are loaded one by one, so that only one step's weights are on the device twice at a time."""

    def __init__(self, executor: Executor, plan: ModelPlan) -> None:
        self._executor, self._queue = executor, executor.queue
        self.inputs, self.outputs = plan.inputs, plan.outputs
        self.labels = [StepLabel(step.name, step.work, step.dtype, step.tuned) for step in plan.steps]
        self.target, self.sources = executor.target, plan.sources
        self.fallbacks = plan.fallbacks
        self.launches = len(plan.plan.run)
        self.peak_bytes, self.alive_bytes = plan.peak_bytes, plan.alive_bytes
        self.shared_bytes = plan.plan.workspace_bytes
        try:
            with faults():
                shared = (one for one in plan.plan.buffers if one.role in ("input", "output", "workspace"))
                self.memory = {buffer.name: executor.allocate(buffer) for buffer in shared}
                self._landings = {
                    name: executor.pinned(one.shape, one.element)
                    for name, one in plan.outputs.items()
                    if one.size_bytes <= _PINNED_BYTES
                }
                self._flags = executor.pinned((1 + len(plan.steps),), "int32")
                if FLAGS in plan.values:
                    self.memory[FLAGS] = executor.allocate(plan.plan.buffer(FLAGS))
                    executor.write(self.memory[FLAGS], [plan.values[FLAGS]])
                self._steps = [self._load(step) for step in plan.steps]
        except Fault as fault:
            raise DeviceError(f"{executor.target.name} cannot load the model: {fault}") from fault
        self._whole = LoadedPlan.joined(self._steps)
        self._recorded = self._whole.recorded()
        self._times_s: list[float] = []  # of the first runs, which are recorded and not in turn

    def _load(self, step: StepPlan) -> LoadedPlan:
        own = (name for name in step.values if name not in self.memory)
        given = {name: self._executor.allocate(step.plan.buffer(name)) for name in own}
        for name, memory in given.items():
            self._executor.write(memory, [step.values[name]])
        shared = {one.name: self.memory[one.name] for one in step.plan.buffers if one.name in self.memory}
        return self._executor.load(step.plan, shared | given)

    def run(self, feed: Mapping[str, Array], names: Sequence[str]) -> list[Array]:
        fresh = {name: np.empty(self.outputs[name].shape, self.outputs[name].element) for name in names}
        started = time.perf_counter()
        try:
            with faults():
                # pyopencl waits when the event of such a copy is dropped, so all are kept to the end.
                copies = [
                    cl.enqueue_copy(self._queue, self.memory[self.inputs[name].name], x, is_blocking=False)
                    for name, x in feed.items()
                ]
                plain_turn = len(self._times_s) % 2
                if plain_turn or not self._recorded or self._recorded():
                    self.launch()
                wanted = [(self.outputs[name].name, self._landings.get(name, y)) for name, y in fresh.items()]
                for name, y in [(FLAGS, self._flags)] * (FLAGS in self.memory) + wanted:
                    copies.append(cl.enqueue_copy(self._queue, y, self.memory[name], is_blocking=False))
                for copy in reversed(copies):
                    copy.wait()
        except Fault as fault:
            raise DeviceError(f"{self._executor.target.name} cannot run the model: {fault}") from fault
        if self._recorded and len(self._times_s) < _TRIAL_RUNS:
            self._times_s.append(time.perf_counter() - started)
            if has_lost(self._times_s[::2], self._times_s[1::2]):
                self._recorded = None
        for name in fresh.keys() & self._landings:
            fresh[name][...] = self._landings[name]
        return [fresh[name] for name in names]

    @property
    def flags(self) -> list[int]:
        """Returns what each step's guards had noted by the end of the last `run`, or nothing if none did."""
        return self._flags[1:].tolist() if self._flags[0] else []

    def run_rounding(
        self, feed: Mapping[str, Array], number: int, step: StepPlan, *, rounds_output: bool
    ) -> list[Array]:
        """Runs once with `step` in place of that number's. Its float32 output may be rounded to halves."""
        executor, other = self._executor, self._load(step)
        for name, x in feed.items():
            executor.write(self.memory[self.inputs[name].name], [x])
        LoadedPlan.joined([*self._steps[:number], other]).launch()
        if rounds_output:
            out = self.memory[str(step.plan.run[-1].args[0])]
            with np.errstate(all="ignore"):
                rounded = executor.read(out, "float32", 0, out.size // 4).astype("f2").astype("f4")
            executor.write(out, [rounded])
        for later in self._steps[number + 1 :]:
            later.launch()
        return [
            executor.read(self.memory[one.name], one.element, 0, math.prod(one.shape)).reshape(one.shape)
            for one in self.outputs.values()
        ]

    def launch(self) -> None:
        """Queues one run, on the inputs that are on the device."""
        self._whole.launch()

    def launch_and_wait(self, runs: int) -> None:
        for _ in range(runs):
            self.launch()
        self._queue.finish()

    def step_times_us(self, runs: int) -> list[float]:
        """Returns each step's median over so many runs of the whole model, by the device's own timer."""
        steps = [step.on(self._executor.profiling) for step in self._steps]
        self._queue.finish()
        samples = [[sum(time_us for _, time_us in step.profile()) for step in steps] for _ in range(runs)]
        return [statistics.median(own) for own in zip(*samples, strict=True)]
