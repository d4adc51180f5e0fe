"""Sweeps layers and times each winner beside its peer, in one run. Needs PyTorch.

    python -m benchmarks.headline f32=120s f16=60s --csv times.csv

A case is f32, nchw (f32 in that layout), f16, tf32 (f32 with --fast-math) or 8-bit, with its sweep's time.
8-bit takes the layers over 1 GFLOP, and follows f16, which is its peer. docs/speed.md has the method.
"""

import argparse
import csv
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean
from time import sleep
from typing import NamedTuple

import torch

from benchmarks.clock import Resident
from benchmarks.peers import Timed, clblast, pytorch
from tuner import Layer, Table, read_layers, tune
from tuner.device.listing import usable_cores

# The type, the layout, and how far from the peer's output ours may be: both have their rounding errors.
CASES = {
    "f32": ("f32", "nhwc", 1e-4),
    "nchw": ("f32", "nchw", 1e-4),
    "f16": ("f16", "nhwc", 4e-3),
    "tf32": ("f32", "nhwc", 4e-3),
    "8-bit": ("qasymm8", "nhwc", 0.0),
}


class Row(NamedTuple):
    case: str
    layer: str
    method: str
    form: str
    time_us: float
    device_us: float
    peer: str
    peer_us: float
    difference: float


def sweep(case: str, time: str, args: argparse.Namespace) -> tuple[list[Layer], Table]:
    dtype, layout, _ = CASES[case]
    layers = [
        layer
        for layer in read_layers(args.source, dtype=dtype, layout=layout)
        if 1e9 * (case == "8-bit") < layer.operations < 1e9 * args.under
    ]
    # A sweep spends its time by count times duration, and a geometric mean weighs all layers alike.
    knee = 1e8 if args.device == "cpu" else 1e9 if dtype == "f32" and case != "tf32" else 4e9
    weighted = [replace(layer, count=1 + round(1e12 / (knee + layer.operations))) for layer in layers]
    options = {"db": args.db, "device": args.device, "fast_math": case == "tf32"}
    return layers, tune(weighted, time=time, name=f"{Path(args.source).stem}, weighted", **options)


def compare(
    case: str, layer: Layer, table: Table, args: argparse.Namespace, f16: Table | None
) -> Iterator[Row]:
    ours = Resident(layer, table)
    choice, time_us = ours.conv.choice, ours.time_us()
    device_us = (
        ours.device_us(runs=min(128, math.ceil(4000 / time_us))) if table.target.kind == "gpu" else time_us
    )
    peers = {}
    if case == "8-bit":  # the sweep has found it exact
        peers["our f16"] = Timed(Resident(replace(layer, dtype="f16"), f16).time_us(), 0.0)
    else:
        layouts = ("nchw",) if case == "nchw" else ("nhwc", "nchw")
        name = "PyTorch" if table.target.kind == "cpu" else "cuDNN"
        peers[name] = min(pytorch(ours, layout, tf32=case == "tf32") for layout in layouts)
    if case == "f32" and args.clblast and layer.groups == 1:
        peers["CLBlast, untuned"] = clblast(ours, args.clblast)
    for name, timed in peers.items():
        if not timed.difference <= CASES[case][2] or choice.source != "measured":
            print(f"NOT COUNTED: {layer.label}: {choice} is {timed.difference:.1e} away from {name}")
        else:
            yield Row(
                case, layer.name, choice.method, choice.params["form"], time_us, device_us, name, *timed
            )


def summary(rows: Sequence[Row]) -> Iterator[str]:
    by_peer = defaultdict(list)
    for row in rows:
        by_peer[row.case, row.peer].append(row)
    for (case, peer), own in by_peer.items():
        ratios = {row.layer: row.peer_us / row.time_us for row in own}
        worst = min(ratios, key=ratios.__getitem__)
        on_device = geometric_mean(row.peer_us / row.device_us for row in own)
        yield (
            f"{case}, {len(own)} layers: {geometric_mean(ratios.values()):.2f} times as fast as {peer}"
            + f", and {on_device:.2f} by our time on the device" * (peer == "cuDNN")
            + "; "
            f"least {ratios[worst]:.2f} ({worst}); outputs within {max(row.difference for row in own):.1e}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", metavar="CASE=TIME")
    parser.add_argument("--source", default="headline")
    parser.add_argument("--under", type=float, default=1e9, metavar="GFLOP")
    parser.add_argument("--device")
    parser.add_argument("--db", default="headline.db")
    parser.add_argument("--clblast", metavar="LIBRARY", help="such as libclblast.so.1")
    parser.add_argument("--csv", type=Path, default=Path("headline.csv"))
    args = parser.parse_args()
    torch.set_num_threads(len(usable_cores()))
    tables: dict[str, Table] = {}
    with args.csv.open("w", newline="", buffering=1) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Row._fields)
        for case, time in (text.split("=") for text in args.cases):
            layers, table = sweep(case, time, args)
            tables[case] = table
            sleep(2)  # the sweep's processes disturb the device while they close their contexts
            rows = [row for layer in layers for row in compare(case, layer, table, args, tables.get("f16"))]
            writer.writerows([f"{v:.4g}" if isinstance(v, float) else v for v in row] for row in rows)
            print(*summary(rows), sep="\n", flush=True)
    target = table.target
    print(f"{target.name}, {target.platform} {target.driver}, PyTorch {torch.__version__}", end="")
    print(f", cuDNN {torch.backends.cudnn.version()}" if target.kind == "gpu" else "")


if __name__ == "__main__":
    main()
