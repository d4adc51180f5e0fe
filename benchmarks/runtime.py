"""Times a table's winners through the C runtime and through `Convolution`, in turn on one queue.

    python -m benchmarks.runtime TABLE_OR_DB [--source headline] [--device TEXT]

Needs `cc`. Prints a Markdown table, in which a ratio over 1 means that the C runtime is the slower.
"""

import argparse
import ctypes
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import psutil
import pyopencl as cl

from benchmarks.clock import Resident, median_us
from tuner import Layer, Table, read_layers
from tuner.device.listing import usable_cores
from tuner.device.opencl.executor import Executor
from tuner.device.opencl.platforms import devices
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.reports.exports.bundle import PLANS, write_bundle

ROUNDS = 3


class Driver:
    """runtime_driver.c, with the bundle in `folder` open on `queue`."""

    def __init__(self, folder: Path, queue: cl.CommandQueue) -> None:
        self._library, self._queue = ctypes.CDLL(str(folder / "driver.so")), queue
        loader = next(one.path for one in psutil.Process().memory_maps() if is_pyopencls_loader(one.path))
        plans, cache = os.fsencode(folder / PLANS), os.fsencode(folder / "cache")
        self.call("open_bundle", plans, queue.int_ptr, os.fsencode(loader), cache)

    def call(self, name: str, *args: bytes | int) -> None:
        function = getattr(self._library, name)
        function.restype = ctypes.c_char_p
        if message := function(*(ctypes.c_void_p(arg) if isinstance(arg, int) else arg for arg in args)):
            raise SystemExit(f"{name}: {message.decode()}")

    def load(self, index: int, python: Resident) -> None:
        values = python.operands
        arrays = (values.weights, values.bias, values.slopes)
        self.call("create", index)
        self.call(
            "prepare", *(n for a in arrays for n in ((0, 0) if a is None else (a.ctypes.data, a.nbytes)))
        )
        context, flags = self._queue.context, cl.mem_flags
        self._y = np.full(python.conv.layer.output_shape, np.nan, np.float32)
        self._input = cl.Buffer(context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=python.x)
        self._output = cl.Buffer(context, flags.READ_WRITE | flags.COPY_HOST_PTR, hostbuf=self._y)

    def time_us(self) -> float:
        enqueue, x, y = self._library.enqueue, self._input.int_ptr, self._output.int_ptr
        enqueue.argtypes, enqueue.restype = (
            (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t),
            ctypes.c_char_p,
        )

        def run(count: int) -> None:
            if message := enqueue(x, y, count):
                raise SystemExit(f"enqueue: {message.decode()}")
            self._queue.finish()

        return median_us(run)

    def output(self) -> Array:
        cl.enqueue_copy(self._queue, self._y, self._output)
        return self._y


def is_pyopencls_loader(path: str) -> bool:
    """A process can hold several OpenCL loaders."""
    if "/libOpenCL" not in path:
        return False
    ours, theirs = (ctypes.CDLL(name).clFinish for name in (path, cl._cl.__file__))
    return ctypes.cast(ours, ctypes.c_void_p).value == ctypes.cast(theirs, ctypes.c_void_p).value


def find_device(wanted: Target) -> tuple[Target, cl.Device]:
    for listed, device in devices().items():
        if listed.target.model == wanted.model:
            return listed.target, device
    raise SystemExit(f"the table's device, {wanted.name}, is not on this machine")


def build(folder: Path, target: Target, plans: dict[int, Plan]) -> None:
    """Fills both program caches. Builds do not scale over threads, so several processes do this."""
    executor = Executor.open(find_device(target)[1])
    driver = Driver(folder, executor.queue)
    for index, plan in plans.items():
        driver.call("create", index)
        for program in plan.programs:
            executor.build(program)


def compare(folder: Path, table: Table, layers: list[Layer]) -> None:
    print(f"{table.target.name}, driver {table.target.driver}\n")
    print("| layer | method | launches | Python, us | C, us | ratio |\n|---|---|--:|--:|--:|--:|")
    ratios, driver = [], None
    for index, layer in enumerate(layers):
        python, choice = Resident(layer, table), table.lookup(layer)
        if (python.conv.choice.method, python.conv.choice.params) != (choice.method, choice.params):
            raise SystemExit(f"{layer.label}: Convolution passed over the table's choice")
        driver = driver or Driver(folder, python.conv.queue)
        driver.load(index, python)
        rounds = [(python.time_us(), driver.time_us()) for _ in range(ROUNDS)]
        python_us, c_us = np.median(rounds, axis=0)
        expected = python.output()
        if not np.array_equal(driver.output(), expected):
            error = np.linalg.norm(driver.output() - expected) / np.linalg.norm(expected)
            if not error < 1e-6:
                raise SystemExit(f"{layer.label}: the outputs differ by {error:.1e}")
        ratios.append(c_us / python_us)
        launches = len(make_plan(layer, choice.method, choice.params, table.target).run)
        cells = f"{choice.method} | {launches} | {python_us:.1f} | {c_us:.1f} | {ratios[-1]:.3f}"
        print(f"| {layer.label} | {cells} |", flush=True)
    print(f"| **geometric mean** | | | | | **{geometric_mean(ratios):.3f}** |\n\nAll outputs agree.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="a JSON table, or a database")
    parser.add_argument("--source", default="headline")
    parser.add_argument("--device", help="where the database has several")
    args = parser.parse_args()
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    table = Table.load(args.table) if args.table.endswith(".json") else Table.from_db(args.table, args.device)
    table = table.on(find_device(table.target)[0])
    layers = list(dict.fromkeys(read_layers(args.source, dtype="f32", layout="nhwc")))
    if missing := [layer.label for layer in layers if layer not in table.measured]:
        raise SystemExit(f"the table has no winner for {', '.join(missing)}")
    choices = map(table.lookup, layers)
    plans = [make_plan(one, c.method, c.params, table.target) for one, c in zip(layers, choices, strict=True)]

    with tempfile.TemporaryDirectory() as name:
        folder, jobs = Path(name), min(len(usable_cores()), len(layers), 12)
        write_bundle(table, layers, folder)
        sources = [Path(__file__).with_name("runtime_driver.c"), folder / "tuner_runtime.c"]
        options = ["-std=c99", "-O2", "-shared", "-fPIC", f"-I{folder}", "-o", folder / "driver.so", "-ldl"]
        subprocess.run(["cc", *sources, *options], check=True)
        shares = [dict(list(enumerate(plans))[job::jobs]) for job in range(jobs)]
        with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
            list(pool.map(build, repeat(folder), repeat(table.target), shares))
        compare(folder, table, layers)


if __name__ == "__main__":
    main()
