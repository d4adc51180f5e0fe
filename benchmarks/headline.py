"""Sweeps the `headline` layers in float32 and times cuDNN on them, in one run. Needs PyTorch with CUDA.

    python -m benchmarks.headline [--time 150s] [--db headline.db]

Prints a Markdown table. docs/benchmarks.md has the method.
"""

import argparse
from dataclasses import replace
from statistics import geometric_mean

import torch

from benchmarks.clock import Resident, median_us
from tuner import Layer, read_layers, tune

GRAPH_CALLS = 10


def cudnn(layer: Layer, ours: Resident) -> tuple[float, float]:
    """Its time in the layer's layout, and how far our output is from its."""
    planar = layer.layout == "nchw"
    memory = torch.contiguous_format if planar else torch.channels_last
    x, y = (torch.from_numpy(array).cuda() for array in (ours.x, ours.output()))
    if not planar:
        x, y = x.permute(0, 3, 1, 2), y.permute(0, 3, 1, 2)
    weights = torch.from_numpy(ours.operands.weights).cuda().contiguous(memory_format=memory)
    if layer.padding[::2] != layer.padding[1::2]:
        raise ValueError(f"{layer.label}: cuDNN has no uneven padding")

    def call() -> torch.Tensor:
        return torch.nn.functional.conv2d(
            x, weights, None, layer.stride, layer.padding[::2], layer.dilation, layer.groups
        )

    theirs = call()  # the first call tries every cuDNN engine
    difference = float((theirs - y).norm() / theirs.norm())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(GRAPH_CALLS):
            call()

    def run(count: int) -> None:
        for _ in range(count):
            graph.replay()
        torch.cuda.synchronize()

    return median_us(run, samples=9 if layer.operations < 2e10 else 3) / GRAPH_CALLS, difference


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="150s")
    parser.add_argument("--db", default="headline.db")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark, torch.backends.cudnn.benchmark_limit = True, 0
    torch.backends.cudnn.allow_tf32 = False

    pairs = list(zip(*(read_layers("headline", layout=layout) for layout in ("nhwc", "nchw")), strict=True))
    # A sweep spends its time by count times duration, and a geometric mean weighs all layers alike.
    weighted = [
        replace(one, count=1 + round(1e12 / (1e9 + one.operations))) for pair in pairs for one in pair
    ]
    table = tune(weighted, time=args.time, db=args.db, name="headline, weighted", progress=True)

    print(f"{table.target.name}, driver {table.target.driver}, cuDNN {torch.backends.cudnn.version()}\n")
    print("| layer | NHWC | us | cuDNN's best, us | ratio | NCHW | us | cuDNN NCHW, us | ratio |")
    print("|---|---|--:|--:|--:|---|--:|--:|--:|")
    ratios, worst = [], 0.0
    for pair in pairs:
        results = []
        for layer in pair:
            ours = Resident(layer, table)
            ours_us = ours.time_us()
            theirs_us, difference = cudnn(layer, ours)
            if not difference < 1e-4 or ours.conv.choice.source != "measured":
                raise SystemExit(f"{layer.label}: {ours.conv.choice} is {difference:.1e} away from cuDNN")
            worst = max(worst, difference)
            results.append([ours.conv.choice.method, ours_us, theirs_us])
        results[0][2] = min(results[0][2], results[1][2])  # NHWC meets the faster of cuDNN's two layouts
        ratios.append([theirs_us / ours_us for _, ours_us, theirs_us in results])
        cells = [f"{method} | {a:.1f} | {b:.1f} | {b / a:.2f}" for method, a, b in results]
        print(f"| {pair[0].name} | {cells[0]} | {cells[1]} |", flush=True)
    nhwc, nchw = (geometric_mean(column) for column in zip(*ratios, strict=True))
    print(f"| **geometric mean** | | | | **{nhwc:.2f}** | | | | **{nchw:.2f}** |")
    print(f"\nLargest relative difference from cuDNN's output: {worst:.1e}")


if __name__ == "__main__":
    main()
