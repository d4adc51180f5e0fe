"""Launches that make no event. pyopencl always asks for one, and drivers take microseconds over it."""

import ctypes
from collections.abc import Callable
from functools import partial

import pyopencl as cl

# Found among the libraries that pyopencl is linked to, so it is the same loader. Windows has no such search.
_ENQUEUE = getattr(ctypes.CDLL(cl._cl.__file__), "clEnqueueNDRangeKernel", None)

Sizes = tuple[int]


def silent_launch(
    queue: cl.CommandQueue, kernel: cl.Kernel, size: Sizes, local_size: Sizes, offset: Sizes | None
) -> Callable[[], int]:
    """A call that returns zero once the launch is queued. Otherwise pyopencl must make it, or say why not.

    The caller keeps the queue and the kernel alive.
    """
    if _ENQUEUE is None:
        return lambda: 1
    sizes = (value and ctypes.byref(ctypes.c_size_t(value[0])) for value in (offset, size, local_size))
    return partial(
        _ENQUEUE, ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(kernel.int_ptr), 1, *sizes, 0, None, None
    )
