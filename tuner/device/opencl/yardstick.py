"""Measures a model in runs of a fixed kernel, so that a machine whose speed varies gives the same figure.

The yardstick runs before and after each launch of the model. Where both times are short, the machine was
calm, and the launch's time over theirs says how much work it is. Baselines depend on this kernel and on its
sizes, so neither may change.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import NamedTuple

import numpy as np
import psutil
import pyopencl as cl

from tuner.device.opencl.executor import Executor, LoadedPlan
from tuner.kernels.core.plan import Buffer, Launch, Plan, Program

_LEAST_RUNS = 4
_READ = 2048  # vectors, after which the results lie
_PROGRAM = Program(f"""
__kernel void yardstick(__global float8 *data, int rounds)
{{
    __global const float8 *own = data + get_group_id(0) % 2 * 1024;
    float8 a = get_local_id(0), b = a + 1, c = a + 2, d = a + 3, e = a + 4, f = a + 5, g = a + 6, h = a + 7;
    for (int i = 0; i < rounds; i++) {{
        const float8 v = own[i & 1023], w = own[(i + 512) & 1023];
        a += v * v, b += v * w, c += w * w, d -= v * v, e -= v * w, f -= w * w, g += v * 2.5f, h += w * 1.5f;
    }}
    data[{_READ} + get_global_id(0)] = a * b + c * d + e * f + g * h;
}}
""")


class Yardsticks(NamedTuple):
    runs: float  # of the yardstick, that take as long as the model's launches
    per_s: float  # at which it ran


def in_yardsticks(executor: Executor, run: LoadedPlan, seconds: float) -> Yardsticks:
    on_cpu = executor.target.kind == "cpu"
    groups, items, rounds = (16, 1, 4096) if on_cpu else (4, 64, 128)
    groups *= executor.target.compute_units
    data = Buffer("data", "given", (_READ + groups * items, 8), "float32")
    memory: cl.Buffer = executor.allocate(data)
    executor.write(memory, [np.ones(data.shape, np.float32)])
    launch = Launch("yardstick", _PROGRAM, "yardstick", ("data", rounds), groups, items)
    yardstick = executor.load(Plan((data,), run=(launch,)), {"data": memory})
    mixed = run.between(yardstick).on(executor.profiling)
    mixed.event_times_us()
    samples_us, ends = list[list[float]](), time.perf_counter() + seconds
    with _on_one_core() if on_cpu and hasattr(psutil.Process, "cpu_affinity") else nullcontext():
        while len(samples_us) < _LEAST_RUNS or time.perf_counter() < ends:
            samples_us.append(mixed.event_times_us())
    times_us = np.maximum(samples_us, 1e-3)
    own_us, before_us, after_us = times_us[:, 1::2], times_us[:, :-1:2], times_us[:, 2::2]
    slower_us = np.maximum(before_us, after_us)
    calm = slower_us <= np.quantile(slower_us, 0.33, axis=0)
    counts = np.where(calm, 2 * own_us / (before_us + after_us), np.nan)
    count = np.nanquantile(counts, 0.25, axis=0).sum()  # other work only ever adds time
    return Yardsticks(float(count), float(1e6 / np.median(slower_us[calm])))


@contextmanager
def _on_one_core() -> Iterator[None]:
    """The yardstick gains more from further cores than a model does, and a busy machine has none to give."""
    whole = psutil.Process()
    earlier, core = {}, min(whole.cpu_affinity())
    try:
        # Linux sets the cores of one thread at a time.
        for number in [thread.id for thread in whole.threads()] if psutil.LINUX else [whole.pid]:
            with suppress(OSError, psutil.Error):  # it may have ended
                part = psutil.Process(number)
                earlier[part] = part.cpu_affinity()
                part.cpu_affinity([core])
        yield
    finally:
        for part, cores in earlier.items():
            with suppress(OSError, psutil.Error):
                part.cpu_affinity(cores)
