"""A device process that lets go of its OpenCL context before it measures, once."""

import ctypes
import os
from pathlib import Path

import pyopencl as cl

from tuner.device.opencl import measurer
from tuner.process import serve

screen = measurer.OpenCLMeasurer.screen


def lose_context(self, *args):
    if (token := Path(os.environ["LOSE_CONTEXT"])).exists():
        token.unlink()
        release, handle = ctypes.CDLL(cl._cl.__file__).clReleaseContext, self._executor.context.int_ptr
        while release(ctypes.c_void_p(handle)) == 0:
            pass
    return screen(self, *args)


measurer.OpenCLMeasurer.screen = lose_context
serve.main()
