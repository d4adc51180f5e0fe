"""Sweeps each model with an empty database and cache, then times it tuned, untuned and in ONNX Runtime.

    python -m benchmarks.networks nets
    python -m benchmarks.tuning_gain nets/mobilenet-v2.onnx nets/unet.onnx nets/yolo.onnx --device 0

The times are those of whole calls in `tuner run --compare`. It prints a Markdown table, in which a ratio
over 1 favours tuning.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--device", default="0")
    parser.add_argument("--dtype", default="f32")
    parser.add_argument("--time", default="120s")
    args = parser.parse_args()
    flags = ["--device", args.device, "--dtype", args.dtype]
    print("| network | untuned steps | tuned, ms | untuned, ms | ratio | ONNX Runtime, ms | ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for path in args.models:
        with tempfile.TemporaryDirectory() as folder:
            db, fresh = Path(folder, "tuner.db"), {"TUNER_CACHE": folder, "POCL_CACHE_DIR": folder}
            for command in (
                ["tuner", "sweep", path, *flags, "--time", args.time, "--db", db],
                ["tuner", "run", path, *flags, "--db", db, "--compare", "--format=json"],
            ):
                printed = subprocess.check_output([sys.executable, "-m", *command], env=os.environ | fresh)
        run = json.loads(printed)
        if not (error := max(run["comparison"]["errors"].values())) < (1e-4 if args.dtype == "f32" else 2e-2):
            raise SystemExit(f"{path} differs from ONNX Runtime's answer by {error:.1e}")
        tuned_ms, *others_ms = (one["call_us"] / 1e3 for one in (run, run["untuned"], run["comparison"]))
        ratios.append([one / tuned_ms for one in others_ms])
        cells = " | ".join(f"{one:.1f} | {one / tuned_ms:.2f}" for one in others_ms)
        print(f"| {path.stem} | {run['untuned_steps']} | {tuned_ms:.1f} | {cells} |", flush=True)
    gain, lead = map(geometric_mean, zip(*ratios, strict=True))
    print(f"| **geometric mean** | | | | **{gain:.2f}** | | **{lead:.2f}** |")


if __name__ == "__main__":
    main()
