"""Builds, checks and times plans through pyopencl, in a child process that a bad kernel may kill."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property

import numpy as np
import pyopencl as cl

from tuner.device.listing import Device
from tuner.device.measure.answers import Answers, AnswersKey
from tuner.device.measure.measurer import KEPT_PROBLEMS, KernelNeeds, Measurer, Sampled
from tuner.device.measure.stopwatch import BUSY_PROGRAM, Burst, Timed
from tuner.device.opencl.checker import Checker
from tuner.device.opencl.direct_calls import reuse_launch_code
from tuner.device.opencl.executor import Executor, LoadedPlan, faults
from tuner.device.opencl.loaded_model import LoadedModel
from tuner.device.opencl.platforms import devices, handle_of
from tuner.errors import DeviceError, Fault, Status
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Plan, Program
from tuner.kernels.problems.operands import repeated
from tuner.kernels.problems.rivals import Rivals
from tuner.kernels.steps.model_plan import ModelPlan

_PIECE = 1 << 22  # elements of an output that are on the host at once
# Of an output's largest value. In a joined launch, the assembler may fuse other products with their sums.
_ROUNDED_OTHERWISE = {"f32": 1e-5, "f16": 2e-3}


def _agree(ours: Array, right: Array, share: float) -> bool:
    largest = np.abs(right[np.isfinite(right)]).max(initial=0) if right.dtype.kind == "f" else 0
    return bool(np.allclose(ours, right, rtol=0, atol=share * float(largest), equal_nan=True))


@contextmanager
def _as_faults() -> Iterator[None]:
    """A model's error gives way to the fault behind it, by which a plainer form is tried."""
    try:
        yield
    except DeviceError as error:
        raise error.__cause__ or error from None


class OpenCLMeasurer(Measurer):
    def __init__(self) -> None:
        super().__init__()
        reuse_launch_code()
        self._checkers: dict[AnswersKey, Checker] = {}  # the one used longest ago first
        self._loaded: list[LoadedPlan] = []

    def around_call(self) -> AbstractContextManager[None]:
        return faults()

    def devices(self) -> list[Device]:
        return list(devices())

    def open(self, device: Device) -> None:
        self._executor = Executor.open(handle_of(device), guarded=True)
        self._target = self._executor.target

    def build(self, program: Program) -> None:
        self._executor.build(program)
        self._executor.build.cache_clear()

    def sample_model(self, plan: ModelPlan, patterns: Sequence[Array], offsets: Array) -> Sampled:
        executor, out = self._executor, next(iter(plan.outputs.values()))
        loaded = self._with_inputs(plan, patterns)
        with _as_faults():
            for _ in range(2):
                executor.fill(loaded.memory[out.name], 0xFF, out.size_bytes)
                loaded.run({}, [])
                executor.queue.finish()
        values, unwritten, size = np.empty(len(offsets), out.element), 0, math.prod(out.shape)
        for start in range(0, size, _PIECE):
            (piece,) = executor.read(loaded.memory[out.name], out.element, start, min(_PIECE, size - start))
            unwritten += int(np.count_nonzero(piece.view(f"i{piece.itemsize}") == -1))
            within = (offsets >= start) & (offsets < start + _PIECE)
            values[within] = piece[offsets[within] - start]
        return Sampled(values, unwritten)

    def try_joined(self, plan: ModelPlan, patterns: Sequence[Array]) -> float:
        executor, loaded = self._executor, self._with_inputs(plan, patterns)

        def outputs(launch: Callable[[], None]) -> list[Array]:
            for buffer in plan.plan.buffers:
                if buffer.role in ("output", "workspace") and not buffer.image:
                    executor.fill(loaded.memory[buffer.name], 0xFF, buffer.size_bytes)
            launch()
            return [
                executor.read(loaded.memory[one.name], one.element, 0, math.prod(one.shape))
                for one in plan.outputs.values()
            ]

        def time_s(launch: Callable[[], None]) -> float:
            started = time.perf_counter()
            for _ in range(3):
                launch()
            executor.queue.finish()
            return time.perf_counter() - started

        right, first = outputs(loaded.apart.launch), outputs(loaded.launch)
        for name, launch, before in [("joined", loaded.launch, first)] * 2 + [
            ("apart", loaded.apart.launch, right)
        ]:
            if any(
                one.tobytes() != other.tobytes() for one, other in zip(outputs(launch), before, strict=True)
            ):
                raise Fault(Status.WRONG, f"{name}, the outputs differ from one run to the next")
        share = _ROUNDED_OTHERWISE["f16" if any(step.dtype == "f16" for step in plan.steps) else "f32"]
        if not all(_agree(*both, share) for both in zip(first, right, strict=True)):
            raise Fault(Status.WRONG, "the outputs differ from those of separate launches")
        # Another program on the device holds most runs up, so the quickest ones are compared.
        joined_s, apart_s = np.min(
            [(time_s(loaded.launch), time_s(loaded.apart.launch)) for _ in range(15)], 0
        )
        return float(joined_s / apart_s)

    def _with_inputs(self, plan: ModelPlan, patterns: Sequence[Array]) -> LoadedModel:
        with _as_faults():
            loaded = LoadedModel(self._executor, plan)
        for buffer, pattern in zip(plan.inputs.values(), patterns, strict=True):
            self._executor.write(loaded.memory[buffer.name], repeated(pattern, buffer))
        return loaded

    def _hold(self, answers: Answers) -> None:
        """Problems stay loaded while they take a small part of the device's memory."""
        checker = self._checkers.pop(answers.key, None)
        if checker is None:
            problem = answers.problem
            wanted = (
                math.inf if isinstance(problem, Rivals) else 4 * (problem.input_size + problem.output_size)
            )
            room = self._target.global_memory_bytes // 16 - wanted
            for old in reversed(list(self._checkers)):
                room -= self._checkers[old].size_bytes
                if room < 0:
                    del self._checkers[old]
            for old in list(self._checkers)[:-KEPT_PROBLEMS]:
                del self._checkers[old]
            checker = Checker(self._executor, answers)
        checker.answers = answers  # they may have been computed again, into another file
        self._checkers[answers.key] = checker

    def _release(self, answers: Answers) -> None:
        del self._checkers[answers.key]

    @property
    def _checker(self) -> Checker:
        return next(reversed(self._checkers.values()))

    @contextmanager
    def _load(self, answers: Answers, plans: Sequence[Plan]) -> Iterator[None]:
        self._hold(answers)
        self._plans = plans
        scratch = [buffer for plan in plans for buffer in plan.buffers if buffer.role == "workspace"]
        largest = {b.name: b for b in sorted(scratch, key=lambda b: b.size_bytes) if not b.image}
        memory = self._checker.memory | {name: self._executor.allocate(b) for name, b in largest.items()}
        self._loaded = [self._executor.load(plan, memory) for plan in plans]
        try:
            yield
        finally:
            self._loaded = []

    def _kernel_needs(self) -> list[KernelNeeds]:
        device, info = self._executor.queue.device, cl.kernel_work_group_info
        asks = (kernel.get_work_group_info for kernel in self._loaded[0].kernels)
        return [
            KernelNeeds(ask(info.WORK_GROUP_SIZE, device), ask(info.PRIVATE_MEM_SIZE, device)) for ask in asks
        ]

    def _poison(self) -> None:
        self._checker.poison(self._loaded[0])
        self._executor.queue.finish()

    def _errors(self) -> tuple[float, float]:
        return self._checker.errors(self._loaded[0])

    def _time(self, bursts: Sequence[Burst]) -> list[Timed]:
        return [
            self._behind_busy_kernel(burst) if burst.busy_rounds else self._by_clock(burst)
            for burst in bursts
        ]

    def _by_clock(self, burst: Burst) -> Timed:
        launch, started = self._loaded[burst.plan].launch, time.perf_counter()
        for _ in range(burst.runs):
            launch()
        queued = time.perf_counter()
        self._executor.queue.finish()
        return Timed((time.perf_counter() - started) * 1e6, (queued - started) * 1e6)

    def _behind_busy_kernel(self, burst: Burst) -> Timed:
        """The runs lie between the end of one `keep_busy` and the start of another, which has no rounds."""
        queue, (kernel, _) = self._executor.profiling, self._busy_kernel
        launch = self._loaded[burst.plan].on(queue).launch

        def keep_busy(rounds: int) -> cl.Event:
            kernel.set_arg(1, np.int32(rounds))
            event = cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
            queue.flush()
            return event

        started = time.perf_counter()
        before = keep_busy(burst.busy_rounds)
        for _ in range(burst.runs):
            launch()
        after = keep_busy(0)
        queued = time.perf_counter()
        queue.finish()
        return Timed(
            clock_us=(time.perf_counter() - started) * 1e6,
            queueing_us=(queued - started) * 1e6,
            busy_us=(before.profile.end - before.profile.start) / 1e3,
            device_us=(after.profile.start - before.profile.end) / 1e3,
        )

    def _profile(self, plan: int) -> list[tuple[str, float]]:
        return self._loaded[plan].on(self._executor.profiling).profile()

    @cached_property
    def _busy_kernel(self) -> tuple[cl.Kernel, cl.Buffer]:
        kernel = cl.Kernel(self._executor.build(BUSY_PROGRAM), "keep_busy")
        out = cl.Buffer(self._executor.context, cl.mem_flags.READ_WRITE, 4)
        kernel.set_arg(0, out)
        return kernel, out
