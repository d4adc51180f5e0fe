"""Running plans through pyopencl, in this process."""

import ctypes
import os
import sys
from functools import cache

from tuner.errors import DeviceError

LIBRARY_VARIABLE = "TUNER_OPENCL_LIBRARY"


@cache
def named_library() -> ctypes.CDLL | None:
    """Returns the user's own OpenCL library, for a driver that the loader in pyopencl's wheel misses.

    Its functions take the place of that loader's only if it is loaded first. Importing this package does so.
    On Windows nothing takes their place.
    """
    if not (name := os.environ.get(LIBRARY_VARIABLE)) or "pyopencl" in sys.modules or sys.platform == "win32":
        return None
    try:
        return ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise DeviceError(f"{LIBRARY_VARIABLE} names a library that cannot be loaded: {error}") from None


named_library()
