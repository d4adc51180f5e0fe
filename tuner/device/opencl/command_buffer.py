"""Launches recorded once and queued as one, through `cl_khr_command_buffer`, which pyopencl lacks."""

import weakref
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, byref, c_int32, c_uint32, c_void_p
from typing import Any

import pyopencl as cl

from tuner.device.opencl.direct_calls import launch_arguments, loader_routine

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "clCreateCommandBufferKHR": (c_void_p, c_uint32, *[c_void_p] * 3),
    "clCommandNDRangeKernelKHR": (
        c_int32,
        *[c_void_p] * 4,
        c_uint32,
        *[c_void_p] * 3,
        c_uint32,
        *[c_void_p] * 3,
    ),
    "clFinalizeCommandBufferKHR": (c_int32, c_void_p),
    "clEnqueueCommandBufferKHR": (c_int32, c_uint32, c_void_p, c_void_p, c_uint32, c_void_p, c_void_p),
    "clReleaseCommandBufferKHR": (c_int32, c_void_p),
}


def recorded(queue: cl.CommandQueue, launches: Sequence[tuple[Any, ...]]) -> Callable[[], int] | None:
    """Returns a call that queues them all and gives OpenCL's code. A run must end before the next is queued.

    Each launch is a kernel with its global size, local size and offset. It is None if recording fails.
    """
    find = loader_routine("clGetExtensionFunctionAddressForPlatform")
    if not find or "cl_khr_command_buffer" not in queue.device.extensions.split():
        return None
    find.restype = c_void_p
    addresses = [find(c_void_p(queue.device.platform.int_ptr), name.encode()) for name in _SIGNATURES]
    if not all(addresses):
        return None
    create, record, finalize, enqueue, release = (
        CFUNCTYPE(*signature)(address)
        for signature, address in zip(_SIGNATURES.values(), addresses, strict=True)
    )
    if not (handle := create(1, byref(c_void_p(queue.int_ptr)), None, None)):
        return None

    def launch() -> int:
        return int(enqueue(0, None, handle, 0, None, None))

    weakref.finalize(launch, release, handle).atexit = False
    before = c_uint32()
    for number, one in enumerate(launches):
        (_, kernel, *sizes), own = launch_arguments(queue, *one)[:6], c_uint32()
        waits = (1, byref(before)) if number else (0, None)
        if record(handle, None, None, kernel, *sizes, *waits, byref(own), None):
            return None
        before = own
    return None if finalize(handle) else launch
