"""Sweeps each model with an empty database and cache, then times it tuned, untuned and in ONNX Runtime.

    python -m benchmarks.networks nets
    python -m benchmarks.tuning_gain nets/mobilenet-v2.onnx nets/unet.onnx nets/yolo.onnx --device 0

The three take turns at whole calls. A machine's speed drifts, so each ratio is the median of those within one
turn, and the other times follow from the tuned one's. ONNX Runtime runs on the CPU, with a thread for each
core and without spinning. It prints a Markdown table, in which a ratio over 1 favours tuning.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from tuner import Model, Table
from tuner.cli.models.peers import open_peer
from tuner.cli.models.profiling import random_inputs
from tuner.cli.models.variants import flagged_sizes
from tuner.compiler.readers.formats import open_model
from tuner.device.listing import usable_cores
from tuner.model.model import loaded_at
from tuner.model.sensitivity import relative_error

_TURNS, _TURN_S = 60, 0.04


def turn_ms(call: Callable[[], object]) -> float:
    call()
    samples_ms, ends = [], time.perf_counter() + _TURN_S
    while (started := time.perf_counter()) < ends:
        call()
        samples_ms.append(1e3 * (time.perf_counter() - started))
    return median(samples_ms)


def medians_ms(path: Path, db: Path, device: str, dtype: str) -> tuple[list[float], int]:
    """Returns the times tuned, untuned and in ONNX Runtime, and the number of untuned steps."""
    (sizes,) = flagged_sizes(open_model(path), str(path), [])
    tuned, untuned = (Model(path, table, dtype, sizes, device) for table in (Table.from_db(db), None))
    loaded, peer = loaded_at(tuned, sizes), open_peer(path, sizes, len(usable_cores()))
    feed = random_inputs({name: (one.shape, one.element) for name, one in loaded.inputs.items()})
    error = max(map(relative_error, tuned.run(None, feed), peer.run(feed).values()))
    if not error < (1e-4 if dtype == "f32" else 2e-2):
        raise SystemExit(f"{path} differs from ONNX Runtime's answer by {error:.1e}")
    calls = [lambda: tuned.run(None, feed), lambda: untuned.run(None, feed), lambda: peer.run(feed)]
    turns_ms = np.array([[turn_ms(call) for call in calls] for _ in range(_TURNS)])
    ratios = np.median(turns_ms / turns_ms[:, :1], axis=0)
    return (ratios * np.median(turns_ms[:, 0])).tolist(), sum(not one.tuned for one in loaded.labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--device", default="0")
    parser.add_argument("--dtype", default="f32")
    parser.add_argument("--time", default="120s")
    parser.add_argument("--swept", type=Path, help="only time the one model, with this database")
    args = parser.parse_args()
    flags = ["--device", args.device, "--dtype", args.dtype]
    if args.swept:
        print(json.dumps(medians_ms(args.models[0], args.swept, args.device, args.dtype)))
        return
    print("| network | untuned steps | tuned, ms | untuned, ms | ratio | ONNX Runtime, ms | ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for path in args.models:
        with tempfile.TemporaryDirectory() as folder:
            db, fresh = Path(folder, "tuner.db"), {"TUNER_CACHE": folder, "POCL_CACHE_DIR": folder}
            for command in (
                ["tuner", "sweep", path, *flags, "--time", args.time, "--db", db],
                ["benchmarks.tuning_gain", path, *flags, "--swept", db],
            ):
                printed = subprocess.check_output([sys.executable, "-m", *command], env=os.environ | fresh)
        (tuned_ms, *others_ms), untuned_steps = json.loads(printed)
        ratios.append([one / tuned_ms for one in others_ms])
        cells = " | ".join(f"{one:.1f} | {one / tuned_ms:.2f}" for one in others_ms)
        print(f"| {path.stem} | {untuned_steps} | {tuned_ms:.1f} | {cells} |", flush=True)
    gain, lead = map(geometric_mean, zip(*ratios, strict=True))
    print(f"| **geometric mean** | | | | **{gain:.2f}** | | **{lead:.2f}** |")


if __name__ == "__main__":
    main()
