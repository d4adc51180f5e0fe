"""Times a bundle's first load from C, with every cache empty, against a warm load.

    python -m benchmarks.first_load model.onnx --device 0 --dtype f16

The arguments are those of `tuner export --whole`. A load lasts from `tuner_rt_open` to the end of the first
run, in a new process that already has a context. Needs `cc`.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import psutil

from benchmarks.runtime import Driver, is_pyopencls_loader
from tuner.device.opencl.executor import Executor
from tuner.device.opencl.platforms import devices
from tuner.reports.exports.bundle import MANIFEST, PLANS

ROUNDS = 3
# Ours, and those of PoCL, NVIDIA, Intel's GPUs and Mesa.
CACHES = ("TUNER_CACHE", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "NEO_CACHE_DIR", "XDG_CACHE_HOME")


class Load(Driver):
    """model_driver.c, with the bundle in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._library, self._folder = ctypes.CDLL(str(folder / "driver.so")), folder

    def seconds(self) -> float:
        wanted = json.loads((self._folder / MANIFEST).read_text())["device"]
        executor = next(
            Executor.open(handle)
            for one, handle in devices().items()
            if (one.target.name, one.target.driver) == (wanted["name"], wanted["driver"])
        )
        loader = next(one.path for one in psutil.Process().memory_maps() if is_pyopencls_loader(one.path))
        unused, started = ctypes.c_double(), time.perf_counter()
        self.call(
            "open_model", os.fsencode(self._folder / PLANS), executor.queue.int_ptr, os.fsencode(loader), 0
        )
        self.call("time_runs", 1, ctypes.addressof(unused))
        took_s = time.perf_counter() - started
        self.call("close_model")
        return took_s


def load_s(folder: Path) -> float:
    return Load(folder).seconds()


def in_new_process_s(folder: Path) -> float:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(load_s, folder).result()


def main() -> None:
    if len(sys.argv) == 1 or "--help" in sys.argv:
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "bundle")
        export = ["export", *sys.argv[1:], "--whole", "--format=bundle", "-o", str(folder)]
        subprocess.run([sys.executable, "-m", "tuner", *export], check=True)
        options = ["-std=c99", "-O2", "-shared", "-fPIC", f"-I{folder}", "-o", str(folder / "driver.so")]
        subprocess.run(["cc", Path(__file__).with_name("model_driver.c"), *options, "-ldl"], check=True)
        rounds = []
        for _ in range(ROUNDS):
            os.environ.update({name: tempfile.mkdtemp(dir=scratch) for name in CACHES})
            rounds.append((in_new_process_s(folder), in_new_process_s(folder)))
        manifest, size_mb = (
            json.loads((folder / MANIFEST).read_text()),
            (folder / PLANS).stat().st_size / 2**20,
        )
    first_s, warm_s = map(median, zip(*rounds, strict=True))
    print(f"{manifest['device']['name']}: {manifest['binaries']} binaries in a bundle of {size_mb:.1f} MB")
    print(f"median of {ROUNDS}: first {first_s:.3f} s, warm {warm_s:.3f} s, ratio {first_s / warm_s:.2f}")


if __name__ == "__main__":
    main()
