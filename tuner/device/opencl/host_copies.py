"""Copies between NumPy arrays and a model's buffers.

A device that shares the host's memory copies straight from and to the arrays. Any other reaches only pinned
memory at its full speed.
"""

import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import pyopencl as cl

from tuner.device.listing import usable_cores
from tuner.device.opencl.executor import Executor
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Buffer

_PIECE_BYTES = 1 << 21  # at least, that a thread stages. One thread is far slower than the bus.
_MOST_THREADS = 8
_LENT_BYTES = 1 << 18  # a larger output is handed out in pinned memory, to save copying it again
_MOST_LENT = 3  # of each output. A program that keeps more gets ordinary arrays.


class HostCopies:
    """Copies are queued, and `wait` ends them all. Pinned memory is allocated when it is first needed."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._queue = executor, executor.queue
        self._staging: dict[str, Array] = {}
        self._lent: dict[str, list[tuple[Array, Callable[[], object]]]] = {}  # each with a weak reference
        self._events: list[cl.Event] = []  # pyopencl waits when the event of such a copy is dropped
        self._landed: list[tuple[Array, Array]] = []

    def write(self, buffer: Buffer, memory: cl.Buffer, x: Array) -> None:
        if self._executor.shares_memory:
            self._copy(memory, x)
            return
        staging, flat = self._staged(buffer).reshape(-1), x.reshape(-1)
        length = -(-x.size // min(max(x.nbytes // _PIECE_BYTES, 1), _MOST_THREADS))

        def stage(start: int) -> int:
            staging[start : start + length] = flat[start : start + length]
            return start

        starts = range(0, x.size, length)
        for start in (_threads().map if len(starts) > 1 else map)(stage, starts):
            self._copy(memory, staging[start : start + length], dst_offset=start * x.itemsize)

    def read(self, buffer: Buffer, memory: cl.Buffer) -> Array:
        """Returns an array of the caller's own, which holds the values once `wait` has returned."""
        y = landing = np.empty(buffer.shape, buffer.element)
        if not self._executor.shares_memory and buffer.size_bytes <= _LENT_BYTES:
            landing = self._staged(buffer)
            self._landed.append((y, landing))
        elif not self._executor.shares_memory and (lent := self._lend(buffer)) is not None:
            y = landing = lent
        self._copy(landing, memory)
        return y

    def wait(self) -> None:
        events, landed, self._events, self._landed = self._events, self._landed, [], []
        for event in reversed(events):
            event.wait()
        for y, landing in landed:
            y[...] = landing

    def _copy(self, to: Any, source: Any, **where: Any) -> None:
        self._events.append(cl.enqueue_copy(self._queue, to, source, is_blocking=False, **where))

    def _staged(self, buffer: Buffer) -> Array:
        if buffer.name not in self._staging:
            self._staging[buffer.name] = self._executor.pinned(buffer.shape, buffer.element)
        return self._staging[buffer.name]

    def _lend(self, buffer: Buffer) -> Array | None:
        """Pinned memory is free again when the caller has dropped the array and every view of it."""
        own = self._lent.setdefault(buffer.name, [])
        free = next((at for at, (_, borrower) in enumerate(own) if borrower() is None), None)
        if free is None and len(own) == _MOST_LENT:
            return None
        pinned = self._executor.pinned(buffer.shape, buffer.element) if free is None else own.pop(free)[0]
        flat = np.frombuffer(pinned.data, buffer.element)  # every view keeps this one as its base
        own.append((pinned, weakref.ref(flat)))
        return flat.reshape(buffer.shape)


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(len(usable_cores()), _MOST_THREADS))
