"""Quantises a model with ONNX Runtime's tool, and times it beside its own f16 form, after a sweep of each.

    python -m benchmarks.networks nets resnet50-b32
    python -m benchmarks.quantised_speed nets/resnet50-b32.onnx --time 90s [--device D]

The scales come from one random input, which suits a model with random weights. Both sweeps go into tuner.db.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from onnxruntime import quantization

from benchmarks.real_model_errors import print_row
from tuner import Model, Table
from tuner.cli.models.turns import in_turn
from tuner.cli.models.variants import flagged_inputs, random_inputs
from tuner.compiler.readers.formats import open_model
from tuner.model.model import loaded_for


class Once(quantization.CalibrationDataReader):
    def __init__(self, feed: dict) -> None:
        self._feeds = [feed]

    def get_next(self) -> dict | None:
        return self._feeds.pop() if self._feeds else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--time", default="90s", help="of each sweep")
    parser.add_argument("--device")
    args = parser.parse_args()
    file, quantised = open_model(args.model), args.model.with_suffix(".int8.onnx")
    feed = random_inputs(file, flagged_inputs(file, str(args.model), [])[0].sizes)
    quantization.quantize_static(args.model, quantised, Once(feed), per_channel=True)
    flags = ["--dtype=f16", "--time", args.time, *["--device", args.device] * bool(args.device)]
    for path in (args.model, quantised):
        subprocess.run([sys.executable, "-m", "tuner", "sweep", path, *flags], check=False)
    table = Table.from_db("tuner.db")
    models = [
        loaded_for(Model(path, table, "f16", device=args.device), feed) for path in (args.model, quantised)
    ]
    times_us = [one.time_us for one in in_turn([one.launch_and_wait for one in models], 2.0)]
    print_row(table.target.name, "us", "MB", "launches", "untuned steps")
    for name, one, time_us in zip(("f16", "8 bits"), models, times_us, strict=True):
        untuned = sum(not label.tuned for label in one.labels)
        print_row(name, f"{time_us:.0f}", f"{one.peak_bytes / 2**20:.1f}", str(one.launches), str(untuned))


if __name__ == "__main__":
    main()
