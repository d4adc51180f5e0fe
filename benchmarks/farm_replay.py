"""How busy a sweep keeps many workers. Simulated: their devices replay recorded timings.

    python -m benchmarks.farm_replay [--workers 64] [--trials 5 | --time 60] [--speed 1] [--device portable]

It first records a short real sweep: how long each build, check and timing takes, and its result. Then
each worker's device sleeps through steps drawn from that record, one at a time. All else is real: the
scheduler, the workers, the searches, the plans and the database. A device counts as busy only for the
recorded length of its steps, so a worker's own searching counts as idle, and so does waiting for this
machine's cores.
"""

import argparse
import asyncio
import gc
import math
import multiprocessing
import os
import random
import statistics
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import dask
import distributed
import psutil

from benchmarks.loopback import Loopback
from tuner.db.store import Store
from tuner.device.discovery.places import Places
from tuner.device.discovery.self_test import choose_device
from tuner.device.listing import Device
from tuner.device.measure.measurer import Measurer
from tuner.errors import Status
from tuner.farm import sweep_process, sweeper, worker
from tuner.farm.coordinator import Coordinator
from tuner.farm.devices import Machine
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.network import Network, distinct
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.plan import Plan
from tuner.process.child import Child, Deadline, Message
from tuner.sources import read_layers
from tuner.sweep.settings import Settings
from tuner.tuning import open_devices, sweep

Record = dict[str, list[tuple[float, Any]]]  # by step: its seconds, and its result

_PEAK_RATES = {"f32": 1e9, "memory_gb_s": 1e9, "launch_us": 0.0}  # so high that they are never measured
_FORK = multiprocessing.get_context("fork")
# Dask's monitors take some percent of a core in each worker, which 64 on one machine cannot spare.
_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "10s",
    "distributed.client.heartbeat": "30s",
    "distributed.client.scheduler-info-interval": "60s",
    "distributed.admin.tick.interval": "2s",
    "distributed.admin.system-monitor.interval": "10s",
}


def record(device: Device, folder: Path, seconds: float) -> Record:
    steps: Record = defaultdict(list)
    call = Child.call

    def recorded(child: Child[Any], deadline: Deadline, method: Any, *args: Any) -> Any:
        started = time.monotonic()
        result = call(child, deadline, method, *args)
        share = len(result) if method is Measurer.time_in_turn else 1
        steps[method.__name__].append(((time.monotonic() - started) / share, result))
        return result

    network = Network("recorded", tuple(read_layers("mobilenet-v2")[::8]))
    with patch.object(Child, "call", recorded), Store(folder / "recorded.db", create=True) as store:
        store.set_peak_rates(device.target, _PEAK_RATES)
        sweep([network], device, store, Settings(time_s=seconds, jobs=1, cooldown_s=0), progress=False)
    del steps["open"]
    return steps


class ReplayedProcesses:
    """Stands in for `DeviceProcesses` and its references. One step at a time, as on a one-core board."""

    steps: Record
    speed: float
    count_busy: Callable[[float], None]
    seed_offset = 1

    def __init__(self, device: Device, jobs: int, *_: Any) -> None:
        self.device, self.jobs, self.references = device, jobs, self
        self._built: dict[str, Future[float]] = {}
        self._core, self._rng = ThreadPoolExecutor(1), random.Random(device.unit)
        self._free_at = 0.0

    def boot(self) -> str:
        return "0"

    def build(self, plan: Plan) -> list[Future[float]]:
        for program in plan.programs:
            if program.digest not in self._built:
                self._built[program.digest] = self._queue("build", 1, None)
        return [self._built[program.digest] for program in plan.programs]

    def submit(self, _: float, method: Any, answers: Any, plans: Any, *rest: Any) -> Future[Any]:
        if method is Measurer.time_in_turn:
            return self._queue(method.__name__, len(plans), list(map(self._outcome, plans)))
        return self._queue(method.__name__, 1, self._outcome(plans))

    def sample(self, layer: Layer, seed: int) -> Future[Any]:
        ready: Future[Any] = Future()
        ready.set_result(SimpleNamespace(problem=layer))
        return ready

    def _nothing(self, *_: Any) -> float:
        return 0.0

    stop_background = whole = prepare = at_work = expected_s = _nothing

    def _outcome(self, plan: Plan) -> Outcome:
        """A plan's time is the same on every worker."""
        passed = [outcome for _, outcome in self.steps["screen"] if outcome.status is Status.OK]
        return replace(random.Random(plan.digest).choice(passed), stage_times_us={})

    def _queue(self, name: str, count: int, result: Any) -> Future[Any]:
        seconds = sum(self._rng.choice(self.steps[name])[0] for _ in range(count)) / self.speed
        self._free_at = done_at = max(self._free_at, time.monotonic()) + seconds
        ReplayedProcesses.count_busy(seconds)
        return self._core.submit(
            lambda: time.sleep(max(0.0, done_at - time.monotonic())) or result or seconds
        )


class InThisProcess:
    """Stands in for a device's own process, since dozens would spend minutes of one machine on imports."""

    def __class_getitem__(cls, _: Any) -> Any:
        return cls

    def __init__(self, *_: Any, on_message: Callable[[Message], Any], **__: Any) -> None:
        sweeper.tell_parent = lambda content: on_message(Message(content, False))
        sweeper.ask_parent = lambda content: on_message(Message(content, True))
        self._sweeper = sweeper.DeviceSweeper()

    def call(self, _: Deadline, method: Any, *args: Any) -> Any:
        return getattr(self._sweeper, method.__name__)(*args)

    def close(self) -> None:
        pass

    kill = close


def run_worker(number: int, address: str, folder: str, device: Device, busy_s: Any) -> None:
    def count_busy(seconds: float) -> None:
        busy_s[number] += seconds

    async def work() -> None:
        options = {"name": str(number), "nthreads": 1, "local_directory": folder, "silence_logs": 50}
        async with distributed.Worker(
            address, host="127.0.0.1", dashboard_address="127.0.0.1:0", memory_limit=0, **options
        ) as started:
            await started.finished()

    ReplayedProcesses.count_busy = count_busy
    sweeper.DeviceProcesses, sweep_process.Child = ReplayedProcesses, InThisProcess
    worker.on_a_worker = lambda _: [replace(device, unit=f"replay:{number}")]
    worker.machine_of = lambda: Machine(f"board {number}", frozenset({0}), 0.0)
    with dask.config.set(_QUIET):
        asyncio.run(work())


def fork(held: ExitStack, function: Callable[..., None], *args: Any) -> None:
    def behind() -> None:
        os.nice(10)  # in a real farm, the workers take no time from the sweep and the scheduler
        function(*args)

    process = _FORK.Process(target=behind)
    process.start()
    held.callback(process.kill)


def cpu_s(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def tree_cpu_s() -> float:
    total = 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += cpu_s(process)
    return total


def report(farm: Coordinator, layers: list[Layer], deadline: float, busy_s: Any, cluster: Loopback) -> None:
    watched = psutil.Process(), psutil.Process(cluster.scheduler.pid)
    before = [cpu_s(process) for process in watched]
    own_s, holding_s = tree_cpu_s(), 0.0
    psutil.cpu_percent()
    started = last = time.monotonic()
    # The text of its progress starts with the number of devices that hold layers.
    for progress in farm.run(layers, started + deadline):
        holding_s += int(progress.doing.split()[0]) * (time.monotonic() - last)
        last = time.monotonic()
    seconds, load = time.monotonic() - started, psutil.cpu_percent()
    trials, whole_s = sum(member.trials for member in farm.members.values()), seconds * len(busy_s)
    sweep_ms, scheduler_ms = (1e3 * (cpu_s(p) - s) / trials for p, s in zip(watched, before, strict=True))
    print(f"simulated: {len(farm.members)} workers, {trials:,} trials in {seconds:.0f} s")
    print(f"busy: {sum(busy_s) / whole_s:.1%} (the least busy worker {min(busy_s) / seconds:.1%})")
    own = (tree_cpu_s() - own_s) / seconds / (os.cpu_count() or 1)
    print(f"holding layers: {holding_s / whole_s:.1%}")
    print(f"this machine's cores: {load:.0f}% in use, {own:.0%} by the benchmark")
    print(
        f"a trial takes {1e3 * sum(busy_s) / trials:,.0f} ms of a device, {sweep_ms:.1f} ms of the sweep's "
        f"process and {scheduler_ms:.1f} ms of the scheduler"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=64)
    parser.add_argument("--source", default="survey")
    parser.add_argument("--layers", type=int, help="only the first so many")
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--time", type=float, help="seconds, in place of --trials")
    parser.add_argument("--speed", type=float, default=1.0, help="replay this many times as fast")
    parser.add_argument("--device", default="portable", help="the one to record; PoCL by default")
    parser.add_argument("--record", type=float, default=10.0, help="seconds")
    parser.add_argument("--db", help="a new database; a temporary SQLite file by default")
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # replayed times do not fit the layers' sizes
    with ExitStack() as held:
        folder = os.environ["TUNER_CACHE"] = held.enter_context(tempfile.TemporaryDirectory())
        device = choose_device(args.device)
        ReplayedProcesses.steps, ReplayedProcesses.speed = (
            record(device, Path(folder), args.record),
            args.speed,
        )
        means = {
            name: statistics.fmean(s for s, _ in steps) for name, steps in ReplayedProcesses.steps.items()
        }
        print(
            f"recorded on {device.target.name}:",
            ", ".join(f"{n} {s * 1e3:,.0f} ms" for n, s in means.items()),
        )

        cluster = held.enter_context(Loopback(Path(folder)))
        busy_s = _FORK.RawArray("d", args.workers)
        worker.code_versions()
        gc.freeze()  # keeps the forks' pages shared
        for number in range(args.workers):
            fork(held, run_worker, number, cluster.address, folder, device, busy_s)
        while cluster.log("scheduler").count("Register worker") < args.workers:
            time.sleep(0.2)

        layers = distinct(read_layers(args.source))[: args.layers]
        settings = Settings(trials=None if args.time else args.trials, time_s=args.time, jobs=1, cooldown_s=0)
        store = held.enter_context(Store(args.db or Path(folder, "a.db"), create=True))
        store.set_peak_rates(device.target, _PEAK_RATES)
        store.add_network(Network(args.source, tuple(layers)))
        pool = held.enter_context(open_devices(Places(scheduler=cluster.address)))
        report(Coordinator(pool, store, settings), layers, args.time or math.inf, busy_s, cluster)
        assert sum(bool(evidence.finalists) for evidence in store.evidence(device.target)) == len(layers)


if __name__ == "__main__":
    main()
