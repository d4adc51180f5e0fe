"""How fast, how well and how repeatably a whole network is tuned from nothing.

    python -m benchmarks.tuning_time [--source resnet50] [--seconds 100] [--folder DIR]

Two sweeps with different seeds each start with an empty database and empty caches, the driver's included.
A copy of the first then goes on until it has had three times as long. All winners are timed again here.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.clock import Resident
from tuner import Table, read_layers
from tuner.kernels.network import distinct


def sweep(source: str, db: Path, seconds: float, seed: int) -> None:
    with tempfile.TemporaryDirectory() as empty:
        caches = {name: f"{empty}/{name}" for name in ("TUNER_CACHE", "CUDA_CACHE_PATH", "XDG_CACHE_HOME")}
        command = [
            sys.executable,
            "-m",
            "tuner",
            "sweep",
            source,
            f"--db={db}",
            f"--time={seconds}",
            f"--seed={seed}",
        ]
        started = time.perf_counter()
        done = subprocess.run(command, env=os.environ | caches, capture_output=True, text=True, check=False)
        wall_s = time.perf_counter() - started
    found = re.search(r"([\d,]+) new configurations", done.stderr)
    if done.returncode or not found:
        raise SystemExit(done.stderr)
    trials = int(found[1].replace(",", ""))
    print(
        f"{db.stem}: {trials} configurations in {wall_s:.0f} s, start to exit: {trials / wall_s:.1f} a second"
    )
    print(
        *(line for line in done.stderr.splitlines() if line.startswith("warning")),
        done.stdout.splitlines()[-1],
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default="resnet50")
    parser.add_argument("--seconds", type=float, default=100)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.mkdtemp()))
    args = parser.parse_args()
    first, second, long = (args.folder / f"{name}.db" for name in ("first", "second", "long"))
    sweep(args.source, first, args.seconds, 0)
    sweep(args.source, second, args.seconds, 1)
    shutil.copy(first, long)
    sweep(args.source, long, 2 * args.seconds, 2)

    layers = distinct(read_layers(args.source))
    tables = {db.stem: Table.from_db(db) for db in (first, second, long)}
    again = {
        layer: {name: Resident(layer, table).time_us() for name, table in tables.items()} for layer in layers
    }
    for name, table in tables.items():
        pairs = [(layer.count, table.lookup(layer).time_us or 0.0, again[layer][name]) for layer in layers]
        stored_us, again_us = (sum(pair[0] * pair[column] for pair in pairs) for column in (1, 2))
        close = sum(abs(now / stored - 1) <= 0.05 for _, stored, now in pairs)
        totals = f"{stored_us:.1f} us stored, {again_us:.1f} us timed again"
        print(f"{name}: total {totals}; {close} of {len(layers)} layers within 5%")


if __name__ == "__main__":
    main()
