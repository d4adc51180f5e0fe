"""How long a database of a million trials takes to open, to seed a search, and to report.

    python -m benchmarks.large_database [--trials 1000000] [--layers 1000]

The stored times are synthetic, and filed under this machine's CPU runtime; only the costs of reading them are
measured. Each step runs in a new process, imports included.
"""

import argparse
import multiprocessing
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import psutil

from tuner.db import schema
from tuner.db.records import Finalist, Trial
from tuner.db.store import Store
from tuner.device.discovery.self_test import choose_device
from tuner.errors import Status
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.network import Network
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import code_hash
from tuner.kernels.methods.registry import default_methods
from tuner.kernels.methods.spaces import make_space
from tuner.sources import read_layers

_FINALISTS_PER_METHOD = 2
_OPEN = "import sys; from tuner.db.store import Store; store = Store(sys.argv[1]); "


def survey_layers(count: int) -> list[Layer]:
    """The survey's shapes, widened a pixel at a time until there are enough."""
    survey = read_layers("survey")
    wider = (replace(layer, width=layer.width + extra) for extra in range(count) for layer in survey)
    layers: dict[Layer, None] = {}
    while len(layers) < count:
        layers.setdefault(next(wider))
    return list(layers)


def fill(path: Path, layer_count: int, trial_count: int) -> None:
    """Stores each layer's finalists as a sweep would, then copies those trials until there are enough."""
    rng, layers, target = random.Random(0), survey_layers(layer_count), choose_device("cpu").target
    with Store(path, create=True) as store:
        store.add_network(Network("survey", tuple(layers)))
        store.set_peak_rates(target, {"f32": 40_000, "memory_gb_s": 4000, "launch_us": 8})
        for layer in layers:
            trials = [
                replace(_synthetic_trial(target, layer, method, rng, number), is_default=number == 0)
                for method in default_methods(layer, target)
                for number in range(_FINALISTS_PER_METHOD)
            ]
            store.set_finalists(target, layer, [Finalist(trial, trial.outcome) for trial in trials])

    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA cache_size = -500000")
        (stored,) = connection.execute("SELECT count(*) FROM trials").fetchone()
        kept = ", ".join(c.name for c in schema.trials.c if c.name not in ("id", "uuid", "is_default"))
        copy = (
            f"INSERT INTO trials (uuid, is_default, {kept}) "
            f"SELECT hex(randomblob(18)), 0, {kept} FROM trials WHERE id <= ?"
        )
        for count in range(stored, trial_count, stored):
            connection.execute(copy, [min(stored, trial_count - count)])

    more = [_synthetic_trial(target, layer, "direct", rng) for layer in layers]
    with Store(path) as store:
        start = time.perf_counter()
        for trial in more:
            store.add_trial(target, trial)
        print(f"{'store one more trial':32} {(time.perf_counter() - start) / len(more) * 1e3:6.2f} ms")


def _synthetic_trial(target: Target, layer: Layer, method: str, rng: random.Random, start: int = 0) -> Trial:
    starts = make_space(layer, method, target).starts
    slow = {"direct": 0.5 if layer.group_out_channels < 16 else 2.0, "winograd": 0.6, "fft": 4.0}.get(
        method, 1.0
    )
    time_us = 8 + layer.operations / 2e7 * slow * rng.lognormvariate(0, 0.1)
    return Trial(
        problem=layer,
        method=method,
        params=starts[start % len(starts)],
        outcome=Outcome(status=Status.OK, time_us=time_us, spread_us=0.1, error=1e-7, peak_error=1e-7),
        plan_hash=uuid4().hex,
        code_hash=code_hash(),
    )


def fill_in_child(path: Path, layer_count: int, trial_count: int) -> None:
    """Keeps this process small, since a child's peak memory starts from its parent's."""
    child = multiprocessing.Process(target=fill, args=(path, layer_count, trial_count))
    child.start()
    child.join()
    if child.exitcode:
        sys.exit("could not fill the database")


def measure(label: str, *args: str | Path) -> float:
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, *args], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{label} failed")
    seconds = time.perf_counter() - start
    print(f"{label:32} {seconds:6.2f} s {usage.ru_maxrss / 1024:6.0f} MB", flush=True)
    return seconds


def measure_start(path: Path, source: str) -> None:
    """Until a sweep that goes on has built, checked and stored its first trial."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "tuner", "sweep", source, "--device=cpu", "--time=1h", f"--db={path}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as sweep, closing(sqlite3.connect(path)) as db:
        (last,) = db.execute("SELECT max(id) FROM trials").fetchone()
        launched = "SELECT 1 FROM trials WHERE id > ? AND plan_hash != ''"
        while not db.execute(launched, [last]).fetchall():
            time.sleep(0.02)
        seconds, megabytes = time.perf_counter() - start, psutil.Process(sweep.pid).memory_info().rss / 2**20
        sweep.kill()
    print(f"{'first trial of ' + source:32} {seconds:6.2f} s {megabytes:6.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1_000_000)
    parser.add_argument("--layers", type=int, default=1000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.db")
        fill_in_child(path, args.layers, args.trials)
        print(f"{args.trials:,} trials on {args.layers:,} layers take {path.stat().st_size / 2**20:.0f} MB")
        refit = "from tuner.selection.derive import refit; refit(store, store.targets()[0])"
        report = "-m", "tuner", "report", "--db", path
        measure("open", "-c", _OPEN, path)
        measure("open and read the winners", "-c", _OPEN + "store.winners()", path)
        measure("report that must fit the rule", *report)
        measure("fit the rules, as a sweep does", "-c", _OPEN + refit, path)
        measure("report", *report)
        measure("report --format csv", *report, "--format", "csv")
        for source in ("resnet50", "survey"):
            measure_start(path, source)


if __name__ == "__main__":
    main()
