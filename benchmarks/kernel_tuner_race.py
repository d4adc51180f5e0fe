"""Time to within 5% of the optimum: our sweep beside Kernel Tuner, on the same kernel and spaces.

    python -m benchmarks.kernel_tuner_race SPACES.csv [--strategy hybrid_vndx]

SPACES.csv has every point of each layer's space. Each tuner runs with three seeds, each time in a new process
with empty caches. It leaves a layer once its own pick is within 5% of the optimum by those measurements.
Starting the device and any builders counts; importing Python modules does not.
"""

import argparse
import csv
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Callable, Collection
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from tuner import Layer
from tuner.db.records import Trial
from tuner.db.store import Store
from tuner.device.children.processes import DeviceProcesses, default_jobs
from tuner.device.discovery.self_test import choose_device
from tuner.device.listing import Device
from tuner.kernels.core.layer import SHAPE_COLUMNS
from tuner.kernels.core.space import Params, Space, key
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors
from tuner.kernels.methods import implicit_gemm
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import METHODS
from tuner.sweep.loop import Sweep
from tuner.sweep.settings import Settings

METHOD = "implicit-gemm"
LAYERS = (
    Layer(28, 28, 256, 256, (3, 3), padding=(1, 1, 1, 1), name="28x28x256"),
    Layer(56, 56, 64, 128, (3, 3), batch=4, stride=(2, 2), padding=(1, 1, 1, 1), name="56x56x64-s2"),
    Layer(14, 14, 512, 512, (1, 1), batch=16, name="14x14x512-1x1"),
    Layer(35, 35, 96, 96, (3, 3), batch=2, padding=(1, 1, 1, 1), name="35x35x96"),
    Layer(112, 112, 32, 64, (3, 3), padding=(1, 1, 1, 1), name="112x112x32"),
)
VARIED = {
    "group_m": (4, 8, 16, 32),
    "group_n": (4, 8, 16),
    "item_m": (4, 8),
    "item_n": (4, 8),
    "step_k": (8, 16),
    "slices": (1, 2, 4),
    "k_major": (0, 1),
}
# Kernel Tuner launches one kernel with fixed arguments, which rules out a split reduction.
FIXED = {"form": "tiled", "split": 1, "buffers": 2, "vector": 4, "sum_kernel": 0}
Truth = dict[Layer, dict[Any, float]]


def subspace(task: LayerTensors, target: Target) -> Space:
    whole = implicit_gemm.METHOD.space(task, target)
    values = VARIED | {name: (value,) for name, value in FIXED.items()}
    parameters = [replace(one, values=values[one.name]) for one in whole.parameters if one.name in values]
    return Space(parameters, whole.bounds, [hint for hint in whole.hints if hint["form"] == "tiled"])


METHODS[METHOD] = replace(implicit_gemm.METHOD, space=subspace)


class Referee:
    """Follows one tuner's pick for one layer."""

    def __init__(self, truth: dict[Any, float]) -> None:
        self._truth, self._best_us = truth, float("inf")
        self.trials, self.arrived = 0, False

    def see(self, params: Params, time_us: float | None) -> None:
        self.trials += not self.arrived
        if time_us and time_us < self._best_us:
            self._best_us = time_us
            self.arrived |= self._truth.get(key(params), float("inf")) <= 1.05 * min(self._truth.values())


class Run(NamedTuple):
    seconds: float
    configurations: list[int]
    arrived: int  # layers within 5%

    @classmethod
    def of(cls, seconds: float, referees: Collection[Referee]) -> "Run":
        return cls(seconds, [one.trials for one in referees], sum(one.arrived for one in referees))

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, configurations {self.configurations}, {self.arrived} within 5%"


class Finished(BaseException):
    pass


def run_sweep(device: Device, settings: Settings, see: Callable[[Sweep, Trial], None]) -> None:
    class Watched(Store):
        def add_trial(self, target: Target, trial: Trial) -> None:
            super().add_trial(target, trial)
            see(sweep, trial)

    with (
        tempfile.TemporaryDirectory() as folder,
        Watched(Path(folder, "race.db"), create=True) as store,
        DeviceProcesses(device, default_jobs(device), settings.deadline_s) as processes,
    ):
        sweep = Sweep(LAYERS, processes, store, settings)
        for _ in sweep.run(float("inf")):
            pass


def record(device: Device, path: Path) -> None:
    """Measures every point, into a file that benchmarks.replay reads too."""
    trials: list[Trial] = []
    settings = Settings(methods=(METHOD,), trials=10**6, sampler="exhaustive")
    run_sweep(device, settings, lambda _, trial: trials.append(trial))
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["name", *SHAPE_COLUMNS, *VARIED, "time_us"])
        for t in sorted(trials, key=lambda trial: (LAYERS.index(trial.problem), key(trial.params))):
            shape, time_us = t.problem.to_columns(), t.outcome.device_us and round(t.outcome.device_us, 2)
            writer.writerow(
                [t.problem.name, *map(shape.get, SHAPE_COLUMNS), *map(t.params.get, VARIED), time_us]
            )


def ours(device: Device, truth: Truth, seed: int) -> Run:
    referees = {layer: Referee(truth[layer]) for layer in LAYERS}
    started = last = time.perf_counter()

    def see(sweep: Sweep, trial: Trial) -> None:
        nonlocal last
        last = time.perf_counter()
        referees[trial.problem].see(trial.params, trial.outcome.device_us)
        for search in sweep.searches:
            search.wanted[0].closed |= referees[search.problem].arrived
        if all(referee.arrived for referee in referees.values()):
            raise Finished

    with suppress(Finished):
        run_sweep(device, Settings(methods=(METHOD,), trials=150, seed=seed), see)
    return Run.of(last - started, referees.values())


def theirs(device: Device, truth: Truth, seed: int, strategy: str, limit_s: float) -> Run:
    import kernel_tuner  # noqa: F401  (before the clock starts)

    random.seed(seed)
    np.random.seed(seed)
    started = time.perf_counter()
    referees = [their_layer(device, layer, truth[layer], strategy, limit_s) for layer in LAYERS]
    return Run.of(time.perf_counter() - started, referees)


def their_layer(
    device: Device, layer: Layer, truth: dict[Any, float], strategy: str, limit_s: float
) -> Referee:
    """It gets random weights as if packed, and checks no output; both only save it time."""
    import kernel_tuner
    import pyopencl as cl
    from kernel_tuner.observers import BenchmarkObserver

    from tuner.device.opencl.platforms import devices

    referee, building = Referee(truth), {}

    def whole(values: Params) -> Params:
        return FIXED | {name: int(values[name]) for name in VARIED}

    def launch(values: Params) -> Any:
        return make_plan(layer, METHOD, whole(values), device.target).run[0]

    def source(values: Params) -> str:
        """Its work-group must be made of tuned parameters, so ours is given three dimensions."""
        building["params"] = whole(values)
        flat = "((uint)(get_local_id(0) + GROUP_M * (get_local_id(1) + GROUP_N * get_local_id(2))))"
        text = launch(values).program.source.replace("((uint)get_local_id(0))", flat)
        return str(text.replace("size(ITEMS, 1, 1)", "size(GROUP_M, GROUP_N, SLICES)"))

    class Watch(BenchmarkObserver):
        def __init__(self) -> None:
            self.times_ns: list[int] = []

        def after_finish(self) -> None:
            self.times_ns.append(self.dev.event.profile.end - self.dev.event.profile.start)

        def get_results(self) -> dict[str, float]:
            referee.see(building["params"], float(np.mean(self.times_ns)) / 1000)
            self.times_ns.clear()
            if referee.arrived:
                raise Finished
            return {}

    handle, rng = devices()[device], np.random.default_rng(0)
    sizes = (np.prod(layer.output_shape), np.prod(layer.input_shape), 4 * np.prod(layer.weight_shape), 4096)
    # Kernel Tuner compiles restrictions from text, so each valid point is named by one number.
    number = " + ".join(f"{name} * {64**place}" for place, name in enumerate(VARIED))
    valid = {sum(dict(point)[name] * 64**place for place, name in enumerate(VARIED)) for point in truth}
    with suppress(Finished):
        kernel_tuner.tune_kernel(
            "gemm_tiled",
            source,
            lambda values: (launch(values).groups, 1, 1),
            [rng.standard_normal(size, np.float32) for size in sizes],
            {name: list(values) for name, values in VARIED.items()},
            block_size_names=["group_m", "group_n", "slices"],
            **{f"grid_div_{axis}": [] for axis in "xyz"},
            restrictions=[f"{number} in {valid}"],
            lang="OpenCL",
            platform=cl.get_platforms().index(handle.platform),
            device=handle.platform.get_devices().index(handle),
            strategy=strategy,
            strategy_options={"time_limit": limit_s, "max_fevals": len(truth)},
            observers=[Watch()],
            quiet=True,
        )
    return referee


def afresh(function: Callable[..., Any], *args: Any) -> Any:
    with tempfile.TemporaryDirectory() as empty:
        os.environ.update(
            {name: f"{empty}/{name}" for name in ("TUNER_CACHE", "CUDA_CACHE_PATH", "XDG_CACHE_HOME")}
        )
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *args).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", type=Path, help="every point's time on this device; made if missing")
    parser.add_argument("--strategy", default="hybrid_vndx")
    parser.add_argument("--limit", type=float, default=30, help="Kernel Tuner's seconds on one layer")
    args = parser.parse_args()
    device = choose_device(None)
    if not args.spaces.exists():
        record(device, args.spaces)
    rows = [row for row in csv.DictReader(args.spaces.read_text().splitlines()) if row["time_us"]]
    truth: Truth = {layer: {} for layer in LAYERS}
    for row in rows:
        layer = next(layer for layer in LAYERS if layer.name == row["name"])
        truth[layer][key(FIXED | {name: int(row[name]) for name in VARIED})] = float(row["time_us"])
    print(f"{device.target.name}: {len(LAYERS)} layers, {len(rows)} points", flush=True)
    own, other = [], []
    for seed in range(3):
        own.append(afresh(ours, device, truth, seed))
        print(f"tuner, seed {seed}: {own[-1]}", flush=True)
        other.append(afresh(theirs, device, truth, seed, args.strategy, args.limit))
        print(f"Kernel Tuner's {args.strategy}, seed {seed}: {other[-1]}", flush=True)
    ratio = median(run.seconds for run in other) / median(run.seconds for run in own)
    print(f"Kernel Tuner's median time is {ratio:.1f} times ours")


if __name__ == "__main__":
    main()
