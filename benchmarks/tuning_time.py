"""How fast a network is tuned from nothing, and how good its winners are when they are timed again.

    python -m benchmarks.tuning_time [--source resnet50] [--dtype f16] [--seconds 60] [--folder DIR]

Two sweeps, the second three times as long, each start with an empty database and empty caches, the driver's
included. This process then times the winners, the defaults and the first sweep's best trials on the device.
It uses the host's clock and no events, so it shares no method with the sweep.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.clock import Resident
from tuner import Choice, Layer, Table
from tuner.db.store import Store
from tuner.errors import Status
from tuner.kernels.methods.registry import METHOD_NAMES

TIMED_AGAIN = 8  # of a layer's trials, the fastest by their stored time on the device


def sweep(args: argparse.Namespace, db: Path, seconds: float, seed: int) -> None:
    with tempfile.TemporaryDirectory() as empty:
        caches = {name: f"{empty}/{name}" for name in ("TUNER_CACHE", "CUDA_CACHE_PATH", "XDG_CACHE_HOME")}
        options = [f"--db={db}", f"--dtype={args.dtype}", f"--time={seconds}", f"--seed={seed}"]
        command, started = [sys.executable, "-m", "tuner", "sweep", args.source, *options], time.monotonic()
        done = subprocess.run(command, env=os.environ | caches, capture_output=True, text=True, check=False)
        wall_s = time.monotonic() - started
    if done.returncode:
        raise SystemExit(done.stderr)
    db.with_suffix(".txt").write_text(done.stdout + done.stderr)
    print(
        f"{db.stem}: {wall_s:.1f} s from start to exit. {done.stderr.splitlines()[-1].partition(' To go')[0]}"
    )
    print(*(line for line in done.stderr.splitlines() if line.startswith("warning")), flush=True)


def best_trials(db: Path, table: Table, layer: Layer) -> list[Table]:
    """Each as a table that holds it alone."""
    with Store(db) as store:
        trials = [trial for method in METHOD_NAMES for trial in store.trials(table.target, layer, method)]
    passed = [one for one in trials if one.outcome.status is Status.OK]
    passed.sort(key=lambda one: one.outcome.device_us or one.outcome.time_us)
    choices = (Choice(method=one.method, params=one.params) for one in passed[:TIMED_AGAIN])
    return [Table(table.target, measured={layer: [choice]}) for choice in choices]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default="resnet50")
    parser.add_argument("--dtype", default="f16")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument(
        "--folder", type=Path, default=Path(tempfile.mkdtemp()), help="sweeps found here are kept"
    )
    args = parser.parse_args()
    short, long = args.folder / "short.db", args.folder / "long.db"
    for seed, (db, seconds) in enumerate(((short, args.seconds), (long, 3 * args.seconds))):
        if not db.exists():
            sweep(args, db, seconds, seed)

    table, longer = Table.from_db(short), Table.from_db(long)
    totals = dict.fromkeys(("winners", "best of their trials", "defaults", "three times as long"), 0.0)
    print("layer", *totals, sep=", ")
    for layer in table.measured:
        winner_us, default_us, longer_us, *trials_us = (
            Resident(layer, one).device_us()
            for one in (table, Table(table.target), longer, *best_trials(short, table, layer))
        )
        times_us = winner_us, min(winner_us, *trials_us), default_us, longer_us
        print(layer.describe(), *(f"{time_us:.2f}" for time_us in times_us), sep=", ", flush=True)
        totals = {
            name: total + time_us for (name, total), time_us in zip(totals.items(), times_us, strict=True)
        }
    for name, total_us in totals.items():
        print(
            f"{name}: {total_us:.1f} us in all; the winners take {totals['winners'] / total_us:.3f} of that"
        )


if __name__ == "__main__":
    main()
