"""The stopwatch on a made-up GPU whose true times are known, and on the real runtime."""

import random
from dataclasses import replace

import pytest

from benchmarks.clock import Resident
from tuner import Layer, Table
from tuner.device.measure.answers import Answers
from tuner.device.measure.stopwatch import Burst, Stopwatch, Timed
from tuner.device.opencl.measurer import OpenCLMeasurer
from tuner.errors import Status
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.probes.peak_rates import highest_rate

LAYER = Layer(6, 6, 4, 4, 3, padding=1)
CHECKED = Outcome(status=Status.OK)


def default_plan(target):
    return make_plan(LAYER, "direct", make_space(LAYER, "direct", target).default, target)


class MadeUpGpu(Stopwatch):
    """The host takes `launch_us` to queue a run, and one time in three it is held up."""

    def __init__(self, runs_us, launch_us, events=1.0):
        super().__init__()
        self._target = Target(vendor="NVIDIA")
        self._plans = [default_plan(self._target)] * len(runs_us)
        self.runs_us, self.launch_us, self.events, self.rng = runs_us, launch_us, events, random.Random(0)

    def _warm(self, step):
        pass

    def _profile(self, plan):
        return {}

    def _time(self, steps):
        return list(map(self.timed, steps))

    def timed(self, step):
        queueing_us = step.runs * self.launch_us * self.rng.choice((1, 1, 4))
        busy_us = step.busy_rounds * 0.002
        end_us = max(queueing_us, busy_us + step.runs * self.runs_us[step.plan])
        return Timed(end_us + 5, queueing_us, busy_us * self.events, (end_us - busy_us) * self.events)


@pytest.mark.parametrize("launch_us", [7, 80])
def test_the_devices_time_shows_behind_any_cost_of_launching(launch_us):
    runs_us = [3.0, 4.0, 200.0, 2000.0]
    found = MadeUpGpu(runs_us, launch_us)._time_finalists(CHECKED, 60)
    assert [one.device_us for one in found] == pytest.approx(runs_us, rel=0.01)
    assert [one.time_us for one in found[:2]] == pytest.approx([launch_us] * 2, rel=0.02)
    screened = MadeUpGpu([3.0], launch_us)._time_trial(CHECKED, 500, 3.0)
    assert screened.device_us == pytest.approx(3.0)


@pytest.mark.parametrize("events", [0, 0.001, 1000])
def test_false_event_times_give_no_time_on_the_device(events):
    (found,) = MadeUpGpu([100.0], 7, events)._time_finalists(CHECKED, 60)
    assert (found.device_us, found.time_us) == (None, pytest.approx(100, rel=0.01))


@pytest.mark.parametrize(("periods_us", "left"), [([90] * 9, 6), ([300, 200, 150, 100, 99, 99, 99, 99], 2)])
def test_a_mobile_gpu_is_warmed_until_its_clock_has_stopped_rising(periods_us, left):
    gpu, periods = MadeUpGpu([100.0], 7), iter(periods_us)
    gpu._target, gpu._fastest_in_a_period = Target(name="Mali-G52"), lambda _: next(periods)
    gpu._warm_up(0, 100.0)
    assert len(list(periods)) == left


def test_on_a_real_device_the_runs_lie_between_the_busy_kernel_and_the_end(cpu):
    measurer = OpenCLMeasurer()
    measurer.open(cpu)
    plan = default_plan(cpu.target)
    with measurer._load(Answers.compute(LAYER, 0, whole=True), [replace(plan, run=plan.run * 2)]):
        measurer._poison()
        (timed,) = measurer._time([Burst(0, 4, 100_000)])
        assert measurer._errors()[0] < 1e-6
    assert min(timed) > 0
    assert timed.busy_us + timed.device_us < timed.clock_us


@pytest.mark.slow
def test_the_benchmarks_time_on_the_device_is_one_that_the_device_can_reach(cpu):
    layer = Layer(32, 32, 32, 32, 3, padding=1)
    least_us = 1e6 * layer.operations / highest_rate(cpu.target, layer)
    assert Resident(layer, Table(cpu.target)).device_us() > least_us
