"""A whole model's plan on a device."""

import math
import time
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from tuner.device.opencl.executor import Executor, LoadedPlan, faults
from tuner.device.opencl.host_copies import HostCopies
from tuner.device.opencl.yardstick import Yardsticks, in_yardsticks
from tuner.errors import DeviceError, Fault, InputError
from tuner.kernels.core.operands import Array
from tuner.kernels.steps.model_plan import FLAGS, ModelPlan, StepPlan
from tuner.kernels.steps.spoiling import spoiling_plan

_TRIAL_RUNS = 16  # after which a command buffer stays in use only if it was the faster
_CLEARLY_SLOWER = 1.15


def has_lost(recorded_s: Sequence[float], plain_s: Sequence[float]) -> bool:
    """A command buffer can take twice the time, so one that is clearly slower is given up after two runs."""
    allowed = 1 if len(recorded_s) + len(plain_s) == _TRIAL_RUNS else _CLEARLY_SLOWER
    return len(recorded_s) > 1 and min(recorded_s) >= allowed * min(plain_s)


class StepLabel(NamedTuple):
    name: str
    work: str
    dtype: str
    tuned: bool
    kind: str
    ranges: str
    in_floats: str
    on_cpu: str = ""  # says why ONNX Runtime runs it, if it does


class LoadedModel:
    """Steps are loaded one by one, so that only one step's weights are on the device twice at a time.

    It uses the weights that the models `beside` it hold in the same form. They must be on the same queue.
    """

    def __init__(self, executor: Executor, plan: ModelPlan, beside: Iterable["LoadedModel"] = ()) -> None:
        self._executor, self._queue = executor, executor.queue
        self.inputs, self.outputs = plan.inputs, plan.outputs
        self.labels = [
            StepLabel(step.name, step.work, step.dtype, step.tuned, step.kind, step.ranges, step.in_floats)
            for step in plan.steps
        ]
        self.target, self.sources = executor.target, plan.sources
        self.fallbacks = plan.fallbacks
        self.launches = len(plan.plan.run)
        self.peak_bytes, self.shared_bytes = plan.peak_bytes, plan.plan.workspace_bytes
        held = {key: memory for other in beside for key, memory in other.weights.items()}
        self.weights: dict[str, Any] = {}  # by their keys
        try:
            with faults():
                shared = (one for one in plan.plan.buffers if one.role in ("input", "output", "workspace"))
                self.memory = {buffer.name: executor.allocate(buffer) for buffer in shared}
                self._flags = executor.pinned((1 + len(plan.steps),), "int32")
                if FLAGS in plan.values:
                    self.memory[FLAGS] = executor.allocate(plan.plan.buffer(FLAGS))
                    executor.write(self.memory[FLAGS], [plan.values[FLAGS]])
                self._steps: list[LoadedPlan] = []
                for step in plan.steps:
                    self._steps.append(loaded := self._load(step, ChainMap(self.weights, held)))
                    self.weights |= {key: loaded.memory[name] for name, key in step.weights.keys.items()}
                every = {name: one for step in self._steps for name, one in step.memory.items()}
                self._running_parts = [executor.load(plan.joined, every)] if plan.joined else self._steps
        except Fault as fault:
            raise DeviceError(f"{executor.target.name} cannot load the model: {fault}") from fault
        self.apart, self._whole = map(LoadedPlan.chained, (self._steps, self._running_parts))
        self._recorded = self._whole.recorded()
        self._copies = HostCopies(executor)
        self._spoilers: list[LoadedPlan] = []
        self._bound: dict[str, Any] = {}  # the user's buffers that stand in for ours
        self._times_s: list[float] = []  # of the first runs, which are recorded and not in turn

    def _load(self, step: StepPlan, held: Mapping[str, Any]) -> LoadedPlan:
        plan = step.weights.left_beside(held)
        shared = {one.name: self.memory[one.name] for one in plan.buffers if one.name in self.memory}
        shared |= {name: held[key] for name, key in step.weights.keys.items() if key in held}
        own = (one.name for one in plan.buffers if one.name in step.values and one.name not in shared)
        given = {name: self._executor.allocate(step.plan.buffer(name)) for name in own}
        for name, memory in given.items():
            self._executor.write(memory, [step.values[name]])
        return self._executor.load(plan, shared | given)

    def run(self, feed: Mapping[str, Array], names: Sequence[str]) -> list[Array]:
        started, copies = time.perf_counter(), self._copies
        with self._running():
            self._bind({})
            for name, x in feed.items():
                copies.write(self.inputs[name], self.memory[self.inputs[name].name], x)
            plain_turn = len(self._times_s) % 2
            if plain_turn or not self._recorded or self._recorded():
                self.launch()
            flags = self._read_flags()
            outputs = [
                copies.read(one, self.memory[one.name]) for one in map(self.outputs.__getitem__, names)
            ]
            copies.wait()
            if flags:
                flags.wait()
        if self._recorded and len(self._times_s) < _TRIAL_RUNS:
            self._times_s.append(time.perf_counter() - started)
            if has_lost(self._times_s[::2], self._times_s[1::2]):
                self._recorded = None
        return outputs

    def enqueue(
        self, inputs: Mapping[str, Any], outputs: Mapping[str, Any], wait_for: Sequence[cl.Event] | None
    ) -> cl.Event:
        """Queues a run on the user's buffers. If a guard raises a flag, every output is filled with NaN."""
        given: dict[str, Any] = {}
        for role, ports, buffers in (("input", self.inputs, inputs), ("output", self.outputs, outputs)):
            for name, memory in buffers.items():
                if not isinstance(memory, cl.MemoryObjectHolder) or memory.size < ports[name].size_bytes:
                    found = (
                        f"one of {memory.size}" if isinstance(memory, cl.Buffer) else type(memory).__name__
                    )
                    raise InputError(
                        f"the {role} {name} must be a pyopencl buffer of {ports[name].size_bytes} bytes, "
                        f"not {found}"
                    )
                if memory.context != self._executor.context:
                    raise InputError(f"the buffer of the {role} {name} is not of the model's context")
                if role == "output" and memory.flags & (cl.mem_flags.READ_ONLY | cl.mem_flags.WRITE_ONLY):
                    raise InputError(f"the output {name} needs a buffer that kernels may read and write")
                if role == "output" and memory in given.values():
                    raise InputError(f"the output {name} needs a buffer of its own")
                given[ports[name].name] = memory
        with self._running():
            last = self._spoiling
            self._bind(given)
            return last.enqueue(wait_for)

    def finish(self) -> None:
        """Waits for the runs that are queued, and fetches their `flags`."""
        with self._running():
            flags = self._read_flags()
            self._queue.finish()
            del flags

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with faults():
                yield
        except Fault as fault:
            raise DeviceError(f"{self._executor.target.name} cannot run the model: {fault}") from fault

    def _read_flags(self) -> cl.Event | None:
        if FLAGS not in self.memory:
            return None
        return cl.enqueue_copy(self._queue, self._flags, self.memory[FLAGS], is_blocking=False)

    @cached_property
    def _spoiling(self) -> LoadedPlan:
        """Returns the whole run, followed by the launches that spoil its outputs after a flag."""
        if FLAGS in self.memory:
            self._spoilers = [self._executor.load(spoiling_plan(list(self.outputs.values())), self.memory)]
        return LoadedPlan.chained([*self._running_parts, *self._spoilers])

    def _bind(self, given: Mapping[str, Any]) -> None:
        """Any input or output that is not given gets our own buffer back."""
        if given.keys() == self._bound.keys() and all(given[name] is self._bound[name] for name in given):
            return
        names, self._bound = {*given, *self._bound}, dict.fromkeys([*given, *self._bound])  # in case it fails
        for step in (*self._running_parts, *self._spoilers):
            for name in names & step.memory.keys():
                step.bind(name, given.get(name, self.memory[name]))
        self._bound = dict(given)

    @property
    def flags(self) -> list[int]:
        """Returns what each step's guards had noted by the end of the last `run`, or nothing if none did."""
        return self._flags[1:].tolist() if self._flags[0] else []

    def lower_flags(self) -> None:
        self._flags[:] = 0
        self._executor.write(self.memory[FLAGS], [self._flags])

    def run_rounding(
        self, feed: Mapping[str, Array], number: int, step: StepPlan, *, rounds_output: bool
    ) -> list[Array]:
        """Runs once with `step` in place of that number's. Its float32 output may be rounded to halves."""
        executor, other = self._executor, self._load(step, {})
        for name, x in feed.items():
            executor.write(self.memory[self.inputs[name].name], [x])
        LoadedPlan.chained([*self._steps[:number], other]).launch()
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
        """Runs it as a call would, but on the inputs that are on the device."""
        recorded = self._recorded if len(self._times_s) == _TRIAL_RUNS else None
        for _ in range(runs):
            if not recorded or recorded():
                self.launch()
            if recorded:
                self._queue.finish()
        self._queue.finish()

    def step_times_us(self) -> list[float]:
        """Runs it once, and returns each step's time by the device's own timer."""
        self._queue.finish()
        times_us = iter(self.apart.on(self._executor.profiling).event_times_us())
        return [sum(islice(times_us, len(step.plan.run))) for step in self._steps]

    def in_yardsticks(self, seconds: float) -> Yardsticks:
        """Measures a run for so long, in a unit that does not change with the machine's speed."""
        return in_yardsticks(self._executor, self._whole, seconds)
