"""Runs any plan on an OpenCL queue. The tuner and `Convolution` both go through here."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl

from tuner.device.cache import ProgramCache
from tuner.device.platforms import describe
from tuner.kernels.errors import Fault
from tuner.kernels.operands import Array
from tuner.kernels.outcome import Status
from tuner.kernels.plan import Buffer, Launch, Plan, Program

GUARD_BYTES = 256
_GUARD = 0xFF  # NaN in both float types, so that a read past the end shows too


@contextmanager
def faults() -> Iterator[None]:
    """Turns OpenCL's errors into the statuses that a sweep stores."""
    try:
        yield
    except MemoryError:
        raise Fault(Status.OUT_OF_MEMORY, "the host ran out of memory") from None
    except cl.Error as error:
        code, codes = error.code, cl.status_code
        status = Status.CONTEXT_LOST
        if code == codes.BUILD_PROGRAM_FAILURE:
            status = Status.BUILD_ERROR
        elif code in (
            codes.MEM_OBJECT_ALLOCATION_FAILURE,
            codes.OUT_OF_HOST_MEMORY,
            codes.INVALID_BUFFER_SIZE,
        ):
            status = Status.OUT_OF_MEMORY
        elif "NDRange" in error.routine and code in (codes.INVALID_WORK_GROUP_SIZE, codes.OUT_OF_RESOURCES):
            status = Status.LAUNCH_REFUSED
        raise Fault(status, str(error)) from None


class Executor:
    """With `guarded`, every buffer ends in guard bytes."""

    def __init__(self, queue: cl.CommandQueue, *, guarded: bool = False) -> None:
        self.queue, self.context, self.guarded = queue, queue.context, guarded
        self.target = describe(queue.device)
        self._cache = ProgramCache(self.target)
        self.build = lru_cache(maxsize=96)(self._build)

    @classmethod
    def open(cls, device: cl.Device, *, guarded: bool = False) -> "Executor":
        context = cl.Context([device])  # named, because a queue does not keep it alive in Intel's runtime
        return cls(cl.CommandQueue(context), guarded=guarded)

    def _build(self, program: Program) -> Any:
        context, device = self.context, self.queue.device
        # pyopencl's Program would add a second cache, without a size limit, and its own include path.
        if binary := self._cache.get(program):
            with suppress(cl.Error):
                built = cl._cl._Program(context, [device], [binary])
                built._build(program.options.encode(), [device])
                return built
        built = cl._cl._Program(context, program.source)
        try:
            built._build(program.options.encode(), [device])
        except cl.Error as error:
            log = built.get_build_info(device, cl.program_build_info.LOG)
            errors = [line for line in log.splitlines() if "error" in line.lower()] or [log or str(error)]
            raise Fault(Status.BUILD_ERROR, "; ".join(errors)[:1000]) from None
        devices = built.get_info(cl.program_info.DEVICES)
        self._cache.put(program, built.get_info(cl.program_info.BINARIES)[devices.index(device)])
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
            origin = (first % pitch * size, first // pitch)
            cl.enqueue_copy(
                self.queue,
                values,
                memory,
                buffer_origin=origin,
                host_origin=(0, 0),
                region=(length * size, count),
                buffer_pitches=(pitch * size,),
            )
        return values

    def load(self, plan: Plan, memory: Mapping[str, Any]) -> "LoadedPlan":
        """Prepares the weights. `memory` has the given buffers, filled, and any others that the caller owns."""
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
        self.enqueue(steps=[self._step(launch) for launch in plan.prepare])
        executor.queue.finish()
        self._overrun = self._find_overrun("temporary") if executor.guarded else None
        for buffer in plan.buffers:
            if buffer.role == "temporary" or buffer.name == "weights":
                del memory[buffer.name]
        self._steps = [self._step(launch) for launch in plan.run]

    def _step(self, launch: Launch) -> tuple[Any, ...]:
        kernel = cl.Kernel(self._executor.build(launch.program), launch.kernel)
        for index, arg in enumerate(launch.args):
            if isinstance(arg, int):
                kernel.set_arg(index, np.int32(arg))
            elif arg in self.memory:
                kernel.set_arg(index, self.memory[arg])
        size = launch.local_size
        return (
            kernel,
            (launch.groups * size,),
            (size,),
            (launch.first_group * size,) if launch.first_group else None,
        )

    def bind(self, name: str, memory: Any) -> None:
        """Puts another buffer in the place of `name`."""
        if self.memory.get(name) is not memory:
            self.memory[name] = memory
            for launch, (kernel, *_) in zip(self.plan.run, self._steps, strict=True):
                if name in launch.args:
                    kernel.set_arg(launch.args.index(name), memory)

    def enqueue(
        self,
        wait_for: Sequence[cl.Event] | None = None,
        queue: cl.CommandQueue | None = None,
        steps: Sequence[tuple[Any, ...]] | None = None,
    ) -> list[cl.Event]:
        """One run, on an in-order queue. Returns each launch's event."""
        events = []
        for step in self._steps if steps is None else steps:
            events.append(cl.enqueue_nd_range_kernel(queue or self._executor.queue, *step, wait_for))
            wait_for = None
        return events

    def repeat(self, runs: int) -> None:
        """Back-to-back runs, waited for."""
        queue, launch = self._executor.queue, cl.enqueue_nd_range_kernel
        for step in self._steps * runs:
            launch(queue, *step)
        queue.finish()

    def overrun(self) -> str | None:
        """The name of a buffer whose guard bytes were written to."""
        return self._overrun or self._find_overrun("output", "prepared", "workspace")

    def _find_overrun(self, *roles: str) -> str | None:
        for buffer in self.plan.buffers:
            if buffer.role in roles and not buffer.image:
                guard = self._executor.read(self.memory[buffer.name], "uint8", buffer.size_bytes, GUARD_BYTES)
                if (guard != _GUARD).any():
                    return buffer.name
        return None
