"""The plans that measure peak rates do the work that they claim, and lower bounds follow from a plan."""

import numpy as np
import pytest

from tuner import Layer
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.probes.peak_rates import arithmetic_plan, copy_plan, lower_bound


def test_the_copy_moves_every_byte(executor):
    plan = copy_plan(1 << 16, executor.target)
    loaded, values = executor.load(plan, {}), np.arange(1 << 14, dtype=np.float32)
    executor.write(loaded.memory["from"], [values])
    loaded.launch()
    assert plan.workspace_bytes == 2 * values.nbytes
    np.testing.assert_array_equal(executor.read(loaded.memory["to"], "float32", 0, values.size)[0], values)


def test_the_operations_counted_are_those_done(executor):
    plan = arithmetic_plan("int32", 3, executor.target)
    loaded, (items, width) = executor.load(plan, {}), plan.buffer("sums").shape
    loaded.launch()
    word = (np.arange(items, dtype=np.uint32) * 0x01030507 & 0x3BFF3BFF)[:, None, None]
    sums = word % 64 + np.add.outer(np.arange(12), np.arange(width)).astype(np.uint32)
    for _ in range(plan.operations // (2 * sums.size)):
        sums = sums * sums + word % 8
    given = executor.read(loaded.memory["sums"], "uint32", 0, items * width).reshape(items, width)
    np.testing.assert_array_equal(given, sums.sum(axis=1, dtype=np.uint32))


@pytest.mark.parametrize(
    ("layer", "bound", "time_us"),
    [
        (Layer(32, 32, 64, 64, 3, padding=1), "arithmetic", 2 * 32 * 32 * 64 * 64 * 9 / 1e5),
        (Layer(512, 512, 4, 4, 1), "memory", (2 * 512 * 512 * 4 + 16) * 4 / 1e4),
        (Layer(2, 2, 4, 4, 1), "launches", 5),
    ],
)
def test_floors(layer, bound, time_us):
    plan = make_plan(layer, "direct", make_space(layer, "direct", Target()).default, Target())
    found = lower_bound({"f32": 100, "memory_gb_s": 10, "launch_us": 5}, layer, plan)
    assert (found.bound, found.time_us) == (bound, pytest.approx(time_us, rel=1e-3))
