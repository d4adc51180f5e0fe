"""Whether a device keeps up with identical ones. All time the same convolution, since their layers differ."""

import math
import statistics
from collections.abc import Mapping

from tuner.device.children.processes import DeviceProcesses
from tuner.device.measure.measurer import Measurer
from tuner.errors import Fault, NotApplicable
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space
from tuner.process.child import T
from tuner.sweep.trials import slow_run_s

SLOW = 1.5  # times the others' median
_TIMINGS = 5


def measure_pace(processes: DeviceProcesses) -> float | None:
    """Returns the best of a few times of a layer that fills the device, or None if it cannot be run."""
    target = processes.device.target
    layer = Layer(32, 32, 64, 64, (3, 3), batch=max(1, target.compute_units))
    try:
        plan = make_plan(layer, "direct", make_space(layer, "direct", target).default or {}, target)
        for build in processes.build(plan):
            build.result()
        answers, expected_s = processes.references.sample(layer, 0).result(), slow_run_s(layer)
        runs = (
            processes.submit(expected_s, Measurer.screen, answers, plan, Limits(), math.inf)
            for _ in range(_TIMINGS)
        )
        times_us = [run.result().time_us for run in runs]
    except (Fault, NotApplicable):
        return None
    return min(filter(None, times_us), default=None)


def slow_ones(paces_us: Mapping[T, float]) -> dict[T, float]:
    """Returns the devices that are much slower than the median of the others, and by what factor."""
    factors = {
        one: own_us / statistics.median_low(us for other, us in paces_us.items() if other != one)
        for one, own_us in paces_us.items()
        if len(paces_us) > 1
    }
    return {one: factor for one, factor in factors.items() if factor > SLOW}
