"""Runs any plan on an OpenCL queue. The tuner and `Convolution` both go through here."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache, partial
from itertools import starmap
from operator import length_hint
from typing import Any

import numpy as np
import pyopencl as cl

from tuner.device.cache import ProgramCache
from tuner.device.driver import describe, explain_error
from tuner.device.opencl.command_buffer import recorded
from tuner.device.opencl.direct_calls import built_program, fast_context, launch_arguments, silent_enqueue
from tuner.errors import Fault, Status
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import ITEM_BYTES, Buffer, Launch, Plan, Program
from tuner.kernels.core.watchdog import is_watched

GUARD_BYTES = 256
_GUARD = 0xFF  # NaN in both float types, so that a read past the end shows too
_FLUSH_EVERY = 16  # launches. Mobile drivers may start no work before a flush. The C runtime does the same.
_launch = cl.enqueue_nd_range_kernel


@contextmanager
def faults() -> Iterator[None]:
    """Turns OpenCL's errors into the statuses that a sweep stores."""
    try:
        yield
    except MemoryError:
        raise Fault(Status.OUT_OF_MEMORY, "the host ran out of memory") from None
    except cl.Error as error:
        raise Fault(explain_error(error.code, error.routine)[1], str(error)) from None


class Executor:
    """With `guarded`, every buffer ends in guard bytes."""

    def __init__(self, queue: cl.CommandQueue, *, guarded: bool = False) -> None:
        self.queue, self.context, self.guarded = queue, queue.context, guarded
        self.target = describe(queue.device)
        self.shares_memory = self.target.kind == "cpu" or bool(queue.device.host_unified_memory)
        self._cache = ProgramCache(self.target)
        self.unflushed = 0  # launches, counted only on a mobile GPU
        self.build = lru_cache(maxsize=96)(self._build)

    @classmethod
    def open(cls, device: cl.Device, *, guarded: bool = False) -> "Executor":
        context = fast_context(device)  # named, because a queue does not keep it alive in Intel's runtime
        return cls(cl.CommandQueue(context), guarded=guarded)

    @cached_property
    def profiling(self) -> cl.CommandQueue:
        """Events that tell the time need a queue of their own, since they slow every launch."""
        return cl.CommandQueue(self.context, self.queue.device, cl.command_queue_properties.PROFILING_ENABLE)

    def _build(self, program: Program) -> Any:
        context, device = self.context, self.queue.device
        if binary := self._cache.get(program):
            with suppress(cl.Error, Fault):
                return built_program(context, device, binary, program.options)
        built = built_program(context, device, program.compiled_source, program.options)
        devices = built.get_info(cl.program_info.DEVICES)
        binary = built.get_info(cl.program_info.BINARIES)[devices.index(device)]
        if program.binary_edits:
            for old, new in program.binary_edits:
                binary = binary.replace(old.encode(), new.encode())
            built = built_program(context, device, binary, program.options)
        self._cache.put(program, binary)
        return built

    def allocate(self, buffer: Buffer) -> Any:
        context, flags = self.context, cl.mem_flags.READ_WRITE
        if buffer.image:
            kind = cl.channel_type.FLOAT if buffer.element == "float32" else cl.channel_type.HALF_FLOAT
            form = cl.ImageFormat(cl.channel_order.RGBA, kind)
            return cl.create_image(context, flags, form, shape=(buffer.shape[1], buffer.shape[0]))
        memory = cl.Buffer(context, flags, buffer.size_bytes + GUARD_BYTES * self.guarded)
        if self.guarded:
            self.fill(memory, _GUARD, memory.size)
        return memory

    def pinned(self, shape: tuple[int, ...], element: str) -> Array:
        """Returns zeros in host memory, to which the device can copy without keeping the host waiting."""
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        memory = cl.Buffer(self.context, flags, math.prod(shape) * ITEM_BYTES[element])
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        mapped, _ = cl.enqueue_map_buffer(self.queue, memory, access, 0, (memory.size,), np.dtype(np.uint8))
        mapped[:] = 0
        return np.asarray(mapped).view(element).reshape(shape)

    def fill(self, memory: cl.Buffer, byte: int, size_bytes: int) -> None:
        whole = size_bytes // 64 * 64  # drivers fill far faster with a long pattern
        for start, size, pattern in ((0, whole, 64), (whole, size_bytes - whole, 1)):
            if size:
                cl.enqueue_fill_buffer(self.queue, memory, np.full(pattern, byte, np.uint8), start, size)

    def write(self, memory: cl.Buffer, pieces: Iterable[Array]) -> None:
        offset = 0
        for piece in pieces:
            cl.enqueue_copy(self.queue, memory, np.ascontiguousarray(piece), dst_offset=offset)
            offset += piece.nbytes

    def read(
        self, memory: cl.Buffer, element: str, first: int, length: int, count: int = 1, pitch: int = 0
    ) -> Array:
        """`count` runs of `length` elements, `pitch` apart, from element `first` on."""
        values = np.empty((count, length), element)
        size = values.itemsize
        if count == 1 or pitch == length:
            cl.enqueue_copy(self.queue, values, memory, src_offset=first * size)
        else:
            rectangle: dict[str, Any] = {
                "buffer_origin": (first % pitch * size, first // pitch),
                "host_origin": (0, 0),
                "region": (length * size, count),
                "buffer_pitches": (pitch * size,),
            }
            cl.enqueue_copy(self.queue, values, memory, **rectangle)
        return values

    def load(self, plan: Plan, memory: Mapping[str, Any]) -> "LoadedPlan":
        """Prepares the weights. `memory` has the given buffers, filled, and others that the caller owns."""
        own = {
            b.name: self.allocate(b)
            for b in plan.buffers
            if b.name not in memory and b.role not in ("input", "output")
        }
        return LoadedPlan(self, plan, {**memory, **own})


class LoadedPlan:
    """A plan with its buffers in place and its weights prepared."""

    def __init__(self, executor: Executor, plan: Plan, memory: dict[str, Any]) -> None:
        self._executor, self.plan, self.memory = executor, plan, memory
        self._queue, self._flushes = executor.queue, is_watched(executor.target)
        for step in [self._step(launch) for launch in plan.prepare]:
            _launch(self._queue, *step)
        self._queue.finish()
        self._overrun = self._find_overrun("temporary")
        for buffer in plan.preparing_only:
            del memory[buffer.name]
        self._steps = [self._step(launch) for launch in plan.run]
        self._enqueue = silent_enqueue()
        self._arguments = [launch_arguments(self._queue, *step) for step in self._steps]

    @staticmethod
    def chained(parts: Sequence["LoadedPlan"]) -> "LoadedPlan":
        """Returns a plan that can only launch the parts' runs, in order. The caller keeps the parts."""
        whole = copy.copy(parts[0])
        whole._steps = [step for part in parts for step in part._steps]
        whole._arguments = [arguments for part in parts for arguments in part._arguments]
        return whole

    def between(self, other: "LoadedPlan") -> "LoadedPlan":
        """Returns a plan that can only launch: the other's run before and after each launch of this one."""
        mixed = copy.copy(self)
        mixed._steps = [*other._steps, *(one for step in self._steps for one in (step, *other._steps))]
        return mixed.on(self._queue)

    @property
    def kernels(self) -> list[cl.Kernel]:
        """Returns the kernel of each launch of a run."""
        return [kernel for kernel, *_ in self._steps]

    def recorded(self) -> Callable[[], int] | None:
        """Returns one run as a command buffer, where the device has those."""
        return recorded(self._queue, self._steps)

    def _step(self, launch: Launch) -> tuple[Any, ...]:
        kernel = cl.Kernel(self._executor.build(launch.program), launch.kernel)
        for index, arg in enumerate(launch.args):
            if isinstance(arg, int):
                kernel.set_arg(index, np.int32(arg))
            elif arg in self.memory:
                kernel.set_arg(index, self.memory[arg])
        offset = (launch.first_group * launch.local_size,) if launch.first_group else None
        return kernel, *launch.sizes, offset

    def bind(self, name: str, memory: Any) -> None:
        """Puts another buffer in the place of `name`."""
        if self.memory.get(name) is not memory:
            self.memory[name] = memory
            for launch, (kernel, *_) in zip(self.plan.run, self._steps, strict=True):
                for index in (index for index, arg in enumerate(launch.args) if arg == name):
                    kernel.set_arg(index, memory)

    def launch(self) -> None:
        """Queues one run, on an in-order queue."""
        if self._flushes:
            for step, arguments in zip(self._steps, self._arguments, strict=True):
                if self._enqueue(*arguments):
                    _launch(self._queue, *step)
                self._count_launch()
            return
        waiting = iter(self._arguments)
        while any(starmap(self._enqueue, waiting)):  # a loop in Python would add a third to ctypes' cost
            _launch(self._queue, *self._steps[-1 - length_hint(waiting)])

    def shortcut(self) -> Callable[[], int]:
        """Returns the driver's own call, if a run needs no more. It gives zero once it has queued the run."""
        alone = len(self._arguments) == 1 and not self._flushes
        return partial(self._enqueue, *self._arguments[0]) if alone else lambda: 1

    def enqueue(self, wait_for: Sequence[cl.Event] | None = None) -> cl.Event:
        """Queues one run after `wait_for`, and returns the last launch's event."""
        last = len(self._steps) - 1
        for index, (kernel, size, local_size, offset) in enumerate(self._steps):
            if wait_for or index == last or self._enqueue(*self._arguments[index]):
                event = _launch(self._queue, kernel, size, local_size, offset, wait_for)
            wait_for = None
            if self._flushes:
                self._count_launch()
        return event

    def _count_launch(self) -> None:
        self._executor.unflushed = (self._executor.unflushed + 1) % _FLUSH_EVERY
        if not self._executor.unflushed:
            self._queue.flush()

    def on(self, queue: cl.CommandQueue) -> "LoadedPlan":
        """Returns the same kernels and buffers, run on another queue of the context."""
        other = copy.copy(self)
        other._queue, other._arguments = queue, [launch_arguments(queue, *step) for step in self._steps]
        return other

    def profile(self) -> list[tuple[str, float]]:
        """Runs it once on a profiling queue, and returns each launch's stage and microseconds."""
        stages = (launch.stage for launch in self.plan.run)
        return list(zip(stages, self.event_times_us(), strict=True))

    def event_times_us(self) -> list[float]:
        events = [_launch(self._queue, *step) for step in self._steps]
        self._queue.finish()
        return [(event.profile.end - event.profile.start) / 1000 for event in events]

    def overrun(self) -> str | None:
        """Returns the name of a buffer whose guard bytes were written to."""
        return self._overrun or self._find_overrun("output", "prepared", "workspace")

    def _find_overrun(self, *roles: str) -> str | None:
        for buffer in self.plan.buffers:
            if buffer.role in roles and not buffer.image and self._executor.guarded:
                guard = self._executor.read(self.memory[buffer.name], "uint8", buffer.size_bytes, GUARD_BYTES)
                if (guard != _GUARD).any():
                    return buffer.name
        return None
