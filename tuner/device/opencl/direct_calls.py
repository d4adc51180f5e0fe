"""Every use of pyopencl's private names. Where they are missing or changed, its public API does the work."""

import ctypes
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import pyopencl as cl

from tuner.device.opencl import named_library
from tuner.errors import Fault, Status

WorkSize = tuple[int, ...]

_HIGH_PERFORMANCE = (0x40C2, 0x40C3)  # CL_CONTEXT_PERF_HINT_QCOM and CL_PERF_HINT_HIGH_QCOM


def built_program(context: cl.Context, device: cl.Device, code: str | bytes, options: str) -> Any:
    """Builds from source or from a binary. Raises Fault, with the compiler's errors, if that fails."""
    given: Any = (code,) if isinstance(code, str) else ([device], [code])
    # The public Program adds its own include path and, on some drivers, a second cache without a size limit.
    with suppress(AttributeError, TypeError):
        program: Any = cl._cl._Program(context, *given)
        try:
            program._build(options.encode(), [device])
        except cl.Error as error:
            raise _refusal(program.get_build_info(device, cl.program_build_info.LOG) or str(error)) from None
        return program
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return cl.Program(context, *given).build(options, [device])
    except cl.Error as error:
        raise _refusal(str(error)) from None


def fast_context(device: cl.Device) -> cl.Context:
    """Asks an Adreno for its high-performance mode, with a property that pyopencl does not pass on."""
    if "cl_qcom_perf_hint" in device.extensions.split() and (create := loader_routine("clCreateContext")):
        properties, handles = (ctypes.c_ssize_t * 3)(*_HIGH_PERFORMANCE, 0), ctypes.c_void_p(device.int_ptr)
        create.restype = ctypes.c_void_p
        if handle := create(properties, 1, ctypes.byref(handles), None, None, None):
            return cl.Context.from_int_ptr(handle, retain=False)
    return cl.Context([device])


def _refusal(log: str) -> Fault:
    errors = [line for line in log.splitlines() if "error" in line.lower()] or [log]
    return Fault(Status.BUILD_ERROR, "; ".join(errors)[:1000])


@cache
def reuse_launch_code() -> None:
    """With its disk cache off, pyopencl writes and compiles the same Python code for every new kernel."""
    with suppress(ImportError, AttributeError):
        invoker: Any = import_module("pyopencl.invoker")
        invoker._generate_enqueue_and_set_args_module = cache(invoker._generate_enqueue_and_set_args_module)


def silent_enqueue() -> Callable[..., int]:
    """Returns a launch that makes no event. pyopencl always asks for one, which costs microseconds.

    It takes `launch_arguments`, and returns zero once the launch is queued. Otherwise pyopencl must make the
    launch, or say why not.
    """
    return loader_routine("clEnqueueNDRangeKernel") or (lambda *_: 1)


def launch_arguments(
    queue: cl.CommandQueue, kernel: cl.Kernel, size: WorkSize, local_size: WorkSize, offset: WorkSize | None
) -> tuple[Any, ...]:
    """Converts a launch's arguments once. The caller keeps the queue and the kernel alive."""
    sizes = (
        value and ctypes.byref((ctypes.c_size_t * len(value))(*value)) for value in (offset, size, local_size)
    )
    handles = (ctypes.c_void_p.from_param(one.int_ptr) for one in (queue, kernel))
    return (*handles, len(size), *sizes, 0, None, None)


@cache
def loader_routine(name: str) -> Any:
    """Finds it among the libraries that pyopencl is linked to, so in the same loader. Windows finds none."""
    with suppress(AttributeError, OSError):
        return (named_library() or ctypes.CDLL(cl._cl.__file__))[name]
    return None
