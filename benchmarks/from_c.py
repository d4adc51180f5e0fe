"""A whole model's bundle, run through model_driver.c."""

import ctypes
import os
import subprocess
from pathlib import Path

import numpy as np
import psutil

from benchmarks.runtime import Driver, is_pyopencls_loader
from tuner.device.opencl.shared import shared_executor
from tuner.reports.exports.bundle import PLANS


class FromC(Driver):
    """The driver is compiled beside the folder of the `bundle`."""

    def __init__(self, bundle: Path) -> None:
        library, queue = bundle.with_name("driver.so"), shared_executor(None, None).queue
        options = ["-std=c99", "-O2", "-shared", "-fPIC", f"-I{bundle}", "-o", library]
        subprocess.run(["cc", Path(__file__).with_name("model_driver.c"), *options, "-ldl"], check=True)
        self._library = ctypes.CDLL(str(library))
        loader = next(one.path for one in psutil.Process().memory_maps() if is_pyopencls_loader(one.path))
        plans, cache = os.fsencode(bundle / PLANS), os.fsencode(bundle.with_name("cache"))
        self.call("open_model", plans, queue.int_ptr, os.fsencode(loader), cache)

    def run(self, count: int) -> None:
        unused = ctypes.c_double()
        self.call("time_runs", count, ctypes.addressof(unused))

    def result(self, inputs: list[np.ndarray], like: np.ndarray) -> np.ndarray:
        y = np.empty_like(like)
        for index, x in enumerate(inputs):
            self.call("write_input", index, x.ctypes.data, x.nbytes)
        self.run(1)
        self.call("read_output", 0, y.ctypes.data, y.nbytes)
        return y
