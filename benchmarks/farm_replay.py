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
import multiprocessing
import os
import random
import socket
import statistics
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dask
import distributed
import psutil

from benchmarks import forked_station
from benchmarks.loopback import Loopback
from tuner.db.store import Store
from tuner.device.discovery.listing import Device
from tuner.device.discovery.places import Places
from tuner.device.discovery.self_test import choose_device
from tuner.device.measure.processes import DeviceProcesses
from tuner.errors import Status
from tuner.farm import coordinator as dispatch
from tuner.farm import messages, station
from tuner.farm import sweeper as shift
from tuner.kernels.core.network import Network, distinct
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.plan import Plan, Program
from tuner.sources import read_layers
from tuner.sweep.settings import Settings
from tuner.tuning import engage, sweep

Record = dict[str, list[tuple[float, Any]]]  # by step: its seconds, and its result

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
    call = DeviceProcesses._call

    def recorded(
        processes: DeviceProcesses, name: str, args: tuple[Any, ...], *rest: Any, **options: Any
    ) -> Any:
        processes.start()
        started = time.monotonic()
        result = call(processes, name, args, *rest, **options)
        share = len(result) if name == "race" else 1
        steps[name].append(((time.monotonic() - started) / share, result))
        return result

    network = Network("recorded", tuple(read_layers("mobilenet-v2")[::8]))
    with (
        patch.object(DeviceProcesses, "_call", recorded),
        Store(folder / "recorded.db", create=True) as store,
    ):
        store.set_peak_rates(device.target, {"f32": 1.0})  # so that they are no part of the record
        sweep([network], device, store, Settings(time_s=seconds, jobs=1, cooldown_s=0), progress=False)
    return steps


class ReplayRig(DeviceProcesses):
    """One step at a time, as on a board with one core."""

    steps: Record
    speed: float
    count_busy: Callable[[float], None]

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._built: dict[Program, Any] = {}
        self._free_at, self._rng = 0.0, random.Random(self.device.unit)

    def start(self, meanwhile: Callable[[], object] = bool) -> Any:
        meanwhile()

    def build(self, plan: Plan) -> list[Any]:
        for program in plan.programs:
            if program not in self._built:
                self._queue("build")
                self._built[program] = self._pool.submit(_sleep_until, self._free_at)
        return [self._built[program] for program in plan.programs]

    def measure(self, name: str, *args: Any, **_: Any) -> Any:
        results = [self._queue(name) for _ in range(len(args[2]) if name == "race" else 1)]
        _sleep_until(self._free_at)
        if name == "race":
            return [self._outcome(plan) for plan in args[2]]
        return self._outcome(args[2]) if name == "screen" else results[0]

    def _outcome(self, plan: Plan) -> Outcome:
        """A plan's time is the same on every worker."""
        passed = [outcome for _, outcome in self.steps["screen"] if outcome.status is Status.OK]
        return replace(random.Random(plan.digest).choice(passed), stage_times_us={})

    def _queue(self, name: str) -> Any:
        seconds, result = self._rng.choice(self.steps[name])
        self._free_at = max(self._free_at, time.monotonic()) + seconds / self.speed
        ReplayRig.count_busy(seconds / self.speed)
        return result


def _sleep_until(moment: float) -> None:
    time.sleep(max(0.0, moment - time.monotonic()))


def run_station(number: int, device: Device, busy_s: Any) -> None:
    def count_busy(seconds: float) -> None:
        busy_s[number] += seconds

    ReplayRig.count_busy, shift.DeviceProcesses = count_busy, ReplayRig
    station.on_a_worker = lambda _: [replace(device, unit=f"replay:{number}")]
    station.this_machine = lambda: messages.Machine(f"board {number}", frozenset({0}))
    station.main()


def run_worker(number: int, address: str, folder: str) -> None:
    async def work() -> None:
        options = {"name": str(number), "nthreads": 1, "local_directory": folder, "silence_logs": 50}
        async with distributed.Worker(
            address, host="127.0.0.1", dashboard_address="127.0.0.1:0", **options
        ) as worker:
            await worker.finished()

    os.environ[forked_station.NUMBER] = str(number)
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


class Occupancy:
    """Stands in for the progress bar, whose text starts with the number of devices that hold layers."""

    def __init__(self) -> None:
        self.seconds, self._last = 0.0, (0.0, 0)

    def show(self, doing: str, *_: Any) -> None:
        (then, count), now = self._last, time.monotonic()
        self.seconds, self._last = self.seconds + count * (now - then), (now, int(doing.split()[0]))


def report(farm: dispatch.Dispatch, gauge: Occupancy, busy_s: Any, cluster: Loopback) -> None:
    watched = psutil.Process(), psutil.Process(cluster.scheduler.pid)
    before = [cpu_s(process) for process in watched]
    own_s = tree_cpu_s()
    psutil.cpu_percent()
    farm.run()
    seconds, load = time.monotonic() - farm.started_at, psutil.cpu_percent()
    trials, whole_s = sum(seat.trials for seat in farm.crew), seconds * len(busy_s)
    sweep_ms, scheduler_ms = (1e3 * (cpu_s(p) - s) / trials for p, s in zip(watched, before, strict=True))
    print(f"simulated: {len(farm.crew)} workers, {trials:,} trials in {seconds:.0f} s")
    print(f"busy: {sum(busy_s) / whole_s:.1%} (the least busy worker {min(busy_s) / seconds:.1%})")
    own = (tree_cpu_s() - own_s) / seconds / (os.cpu_count() or 1)
    print(f"holding layers: {gauge.seconds / whole_s:.1%}")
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
        ReplayRig.steps, ReplayRig.speed = record(device, Path(folder), args.record), args.speed
        means = {name: statistics.fmean(s for s, _ in steps) for name, steps in ReplayRig.steps.items()}
        print(
            f"recorded on {device.target.name}:",
            ", ".join(f"{n} {s * 1e3:,.0f} ms" for n, s in means.items()),
        )

        cluster = held.enter_context(Loopback(Path(folder)))
        busy_s = _FORK.RawArray("d", args.workers)
        listener = held.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(os.environ.setdefault(forked_station.SOCKET, f"{folder}/fork"))
        listener.listen(args.workers)
        messages.STATION = forked_station.__name__
        messages.greeting()
        gc.freeze()  # keeps the forks' pages shared
        fork(held, forked_station.serve, listener, lambda number: run_station(number, device, busy_s))
        for number in range(args.workers):
            fork(held, run_worker, number, cluster.address, folder)
        while cluster.log("scheduler").count("Register worker") < args.workers:
            time.sleep(0.2)

        layers = distinct(read_layers(args.source))[: args.layers]
        settings = Settings(trials=None if args.time else args.trials, time_s=args.time, jobs=1, cooldown_s=0)
        store = held.enter_context(Store(args.db or Path(folder, "a.db"), create=True))
        store.set_peak_rates(device.target, {"f32": 1.0})
        store.add_network(Network(args.source, tuple(layers)))
        devices, gauge = held.enter_context(engage(Places(scheduler=cluster.address))), Occupancy()
        report(dispatch.Dispatch(layers, devices, store, settings, gauge), gauge, busy_s, cluster)
        assert sum(bool(evidence.finalists) for evidence in store.evidence(device.target)) == len(layers)


if __name__ == "__main__":
    main()
