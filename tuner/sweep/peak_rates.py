"""Measures a device's peak rates, with plans that are timed like any finalist."""

import math
import warnings
from collections.abc import Iterable, Sequence

from tuner.db.records import Finalist
from tuner.device.children.processes import DeviceProcesses
from tuner.device.measure.measurer import Measurer
from tuner.errors import Fault
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.problem import layer_of
from tuner.kernels.core.target import Target
from tuner.kernels.methods.stored_params import plan_today
from tuner.kernels.probes.peak_rates import BEATEN, PeakRates, arithmetic_plan, copy_plan, lower_bound, units
from tuner.results.picking import time_us
from tuner.sweep.store_protocol import SweepStore

_ANY_LAYER = Layer(1, 1, 1, 1, (1, 1))  # timing needs one; these plans touch only their workspace
_RUN_US, _RUN_LAUNCHES = 1000, 40  # a run is as long as both, so that its launch hardly counts
_LONGEST_US = 50_000  # far within a watchdog's limit
_TIMING_S = 0.25


def update_peak_rates(processes: DeviceProcesses, store: SweepStore, winners: Iterable[Finalist]) -> None:
    """Measures them if there are none, or if a winner beats them.

    Other work only ever lowers a rate, so of two measurements the better one stays.
    """
    target = processes.device.target
    old = store.peak_rates(target)
    if old and not any(_beats(one, old, target) for one in winners):
        return
    try:
        new = measure_peak_rates(processes)
    except Fault as fault:
        warnings.warn(f"the device's peak rates could not be measured ({fault})", stacklevel=1)
        return
    for name in new.keys() & old.keys():
        new[name] = (min if name == "launch_us" else max)(new[name], old[name])
    store.set_peak_rates(target, new)


def present_slowdown(processes: DeviceProcesses, peak_rates: PeakRates, run_us: float) -> float:
    """Returns how many times slower than its stored rate the device computes now, or 1 if that is unknown.

    The probe lasts longer than `run_us`, since a short one could slip between the pauses of a busy machine.
    """
    if "f32" not in peak_rates:
        return 1.0
    target, rate = processes.device.target, peak_rates["f32"] * 1e3
    lasting_us = min(2 * max(run_us, _RUN_US, _RUN_LAUNCHES * peak_rates["launch_us"]), _LONGEST_US)
    rounds = math.ceil(lasting_us * rate / arithmetic_plan("f32", 1, target).operations)
    plan = arithmetic_plan("f32", min(rounds, 2**31 - 1), target)
    try:
        (taken_us,) = _times_us(processes, [plan])
    except Fault:
        return 1.0
    return taken_us * rate / plan.operations


def _beats(winner: Finalist, peak_rates: PeakRates, target: Target) -> bool:
    trial = winner.trial
    if not (layer := layer_of(trial.problem)):
        return False
    plan = plan_today(layer, trial.method, trial.params, target)
    return plan is not None and lower_bound(peak_rates, layer, plan).time_us > BEATEN * time_us(winner)


def measure_peak_rates(processes: DeviceProcesses) -> dict[str, float]:
    """Returns the rates of `tuner.kernels.probes.peak_rates`. Raises Fault if the device fails."""
    target = processes.device.target
    # More than most devices' caches. A simulator gets less, since it takes seconds for a megabyte.
    size_bytes = min(target.compute_units << (16 if target.kind == "other" else 23), 256 << 20)
    copy = copy_plan(min(size_bytes, target.global_memory_bytes // 32, target.max_buffer_bytes // 2), target)
    rounds = dict.fromkeys(units(target), 2)
    launch_us, copy_us = _times_us(
        processes, [copy_plan(0, target), copy], next_up=_arithmetic(rounds, processes)
    )
    run_us = max(_RUN_US, _RUN_LAUNCHES * launch_us)
    rates: dict[str, float] = {}
    while rounds:
        plans = _arithmetic(rounds, processes)
        for unit, plan, taken_us in zip(list(rounds), plans, _times_us(processes, plans), strict=True):
            rates[unit] = plan.operations / taken_us / 1e3
            rounds[unit] *= round(1.5 * run_us / taken_us)
            if taken_us > run_us / 2 or rounds[unit] >= 2**31:
                del rounds[unit]
    return rates | {"memory_gb_s": copy.workspace_bytes / copy_us / 1e3, "launch_us": launch_us}


def _arithmetic(rounds: dict[str, int], processes: DeviceProcesses) -> list[Plan]:
    return [arithmetic_plan(unit, count, processes.device.target) for unit, count in rounds.items()]


def _times_us(processes: DeviceProcesses, plans: Sequence[Plan], next_up: Sequence[Plan] = ()) -> list[float]:
    """The plans in `next_up` are only built."""
    for build in [build for plan in (*plans, *next_up) for build in processes.build(plan)]:
        build.result()
    answers = processes.references.sample(_ANY_LAYER, 0).result()
    timed = processes.submit(0, Measurer.time_in_turn, answers, plans, _TIMING_S).result()
    return [outcome.time_us or math.inf for outcome in timed]
