"""Times the layers of over 1 GOP as 8-bit steps of a model, beside the same layers in f16, both swept.

    python -m benchmarks.quantised_layers [--time 60s] [--db headline.db]

Each is an ONNX model of one convolution, quantised as ONNX Runtime's tool does by default, but with a scale
for each channel. The 8-bit case of benchmarks.headline has Arm Compute Library's arithmetic instead.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.clock import Resident, median_us
from benchmarks.real_model_errors import print_row
from tests.model.graphs import Net
from tuner import Layer, Model, Table, read_layers, tune
from tuner.model.model import loaded_for


def write_model(layer: Layer, folder: Path) -> tuple[Path, dict[str, np.ndarray]]:
    """Its input and output are in NHWC, as they are between a model's steps."""
    net, (top, bottom, left, right) = Net(), layer.padding
    x = net.given(net.rng.integers(-128, 128, layer.input_shape, np.int8), "x")
    weights = net.rng.integers(-127, 128, layer.weight_shape, np.int8)
    scales = np.float32(net.rng.uniform(0.5, 1, len(weights)) / 100 / weights[0].size ** 0.5)
    bias, zeros = net.rng.integers(-999, 999, len(weights), np.int32), np.zeros(len(weights), np.int8)
    stated = (1.0, np.int8(-3), weights, scales, zeros, 1.0, np.int8(-128), bias)
    window = {"strides": layer.stride, "dilations": layer.dilation, "pads": (top, left, bottom, right)}
    y = net.add(
        "QLinearConv", net.add("Transpose", x, perm=(0, 3, 1, 2)), *stated, group=layer.groups, **window
    )
    path = net.save(folder, net.add("Transpose", y, perm=(0, 2, 3, 1)))
    return path.rename(folder / f"{layer.name}.onnx"), net.feed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--time", default="60s", help="of the sweep in 8 bits")
    parser.add_argument("--db", default="headline.db", help="f16 is swept too, unless this has it")
    args = parser.parse_args()
    layers = [one for one in read_layers("headline", dtype="f16", layout="nhwc") if one.operations > 1e9]
    with tempfile.TemporaryDirectory() as folder:
        models = [write_model(layer, Path(folder)) for layer in layers]
        sweep = ["sweep", *(path for path, _ in models), "--time", args.time, "--db", args.db]
        subprocess.run([sys.executable, "-m", "tuner", *sweep], check=False)
        if not (table := Table.from_db(args.db)).measured.keys() >= set(layers):
            table = tune(layers, time=args.time, db=args.db)
        print_row("layer", "8 bits, us", "f16, us", "ratio")
        ratios = []
        for layer, (path, feed) in zip(layers, models, strict=True):
            (model := Model(path, table)).run(None, feed)
            ours_us, half_us = (
                median_us(loaded_for(model, feed).launch_and_wait),
                Resident(layer, table).time_us(),
            )
            ratios.append(half_us / ours_us)
            print_row(layer.name, f"{ours_us:.1f}", f"{half_us:.1f}", f"{ratios[-1]:.2f}")
    print(
        f"{table.target.name}: {geometric_mean(ratios):.2f} by geometric mean, and at least {min(ratios):.2f}"
    )


if __name__ == "__main__":
    main()
