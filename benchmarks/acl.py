"""What our two files gain a program that uses only stock Arm Compute Library: examples/acl/run_layers.cpp.

    scripts/with-acl.sh tuner sweep resnet50 --library acl --time 8m --db acl.db
    scripts/with-acl.sh python -m benchmarks.acl acl.db [--exhaustive]

Exits with 1 if an output is wrong.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from tuner import Layer, read_layers
from tuner.kernels.core.network import distinct
from tuner.libraries.acl.driver import with_our_opencl
from tuner.libraries.acl.install import compile_command

SOURCE = Path(__file__).parents[1] / "examples" / "acl" / "run_layers.cpp"
# Of other networks: height and width, channels in and out, kernel and stride.
OTHERS = [
    (112, 64, 128, 3, 1),
    (52, 128, 256, 3, 1),
    (13, 384, 384, 3, 1),
    (80, 64, 128, 3, 2),
    (227, 3, 96, 11, 4),
    (27, 96, 256, 5, 1),
    (35, 288, 48, 1, 1),
    (17, 768, 192, 1, 1),
    (56, 24, 144, 1, 1),
    (7, 320, 1280, 1, 1),
]
_TURNS = 3


def built_program(folder: Path) -> Path:
    path = os.environ.get("TUNER_LIBRARY_PATH")
    subprocess.run(
        [*compile_command(Path(path) if path else None, SOURCE), "-o", folder / "run_layers"], check=True
    )
    return folder / "run_layers"


def run(program: Path, layers: Sequence[Layer], *args: str | Path) -> np.ndarray:
    """A row for each layer: microseconds, error, and the seconds to build and tune."""
    rows = [
        (
            one.height,
            one.width,
            one.in_channels,
            one.out_channels,
            one.kernel[0],
            one.stride[0],
            one.padding[0],
        )
        for one in layers
    ]
    text = "".join(" ".join(map(str, row)) + "\n" for row in rows)
    printed = subprocess.check_output(
        [program, *args], input=text, text=True, env=with_our_opencl(program.parent)
    )
    return np.array([line.split() for line in printed.splitlines()], float).reshape(len(layers), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("db")
    parser.add_argument("--exhaustive", action="store_true", help="also run ACL's own tuner, which is slow")
    args = parser.parse_args()
    scratch = tempfile.TemporaryDirectory()
    folder = Path(scratch.name)
    files = [folder / "mlgo", folder / "acl-tuner"]
    for file in files:
        export = ["export", "--db", args.db, "--format", file.name, "-o", str(file)]
        subprocess.run([sys.executable, "-m", "tuner", *export], check=True)
    program, worst = built_program(folder), 0.0
    others = [
        Layer(size, size, c, k, kernel, stride=stride, padding=kernel // 2)
        for size, c, k, kernel, stride in OTHERS
    ]
    ways: dict[str, list[Path]] = {"no files": [], "the MLGO file": files[:1], "both files": files}
    for title, layers, count in (
        ("resnet50", distinct(read_layers("resnet50")), 3),
        ("other layers", others, 2),
    ):
        turns = [
            {name: run(program, layers, *ways[name]) for name in list(ways)[:count]} for _ in range(_TURNS)
        ]
        found = {name: np.array([turn[name] for turn in turns]) for name in turns[0]}
        if args.exhaustive and title == "resnet50":
            found["CLTuner, exhaustive"] = run(program, layers, "--exhaustive")[None]
        uses, stock_us = np.array([one.count for one in layers]), found["no files"][..., 0].min(axis=0)
        print(f"\n| {title} | sum, ms | gain | geometric mean | least | largest error | to start, s |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for name, rows in found.items():
            times_us, error = rows[..., 0].min(axis=0), np.nan_to_num(rows[..., 1], nan=np.inf).max()
            gains, worst = stock_us / times_us, max(worst, error)
            figures = uses @ stock_us / (uses @ times_us), geometric_mean(gains), gains.min()
            cells = [name, f"{uses @ times_us / 1e3:.1f}", *(f"{one:.2f}" for one in figures), f"{error:.1e}"]
            print(f"| {' | '.join(cells)} | {rows[..., 2].sum(axis=1).min():.0f} |", flush=True)
    sys.exit(int(worst > 5e-5))


if __name__ == "__main__":
    main()
