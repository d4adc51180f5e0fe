"""What the made-up layers gain a fitted rule, on the times of an exported table. It needs no device.

    python -m benchmarks.surrogate TABLE.json [--seeds 20]

A rule is fitted to some of the layers, drawn at random, and scored on the rest. Where one method wins nearly
every layer, any fitting finds that out. So this is repeated without the method that wins most, which leaves
the others to compete.
"""

import argparse
from collections import Counter
from statistics import fmean, stdev
from unittest.mock import patch

import numpy as np

from tuner import Table
from tuner.kernels.core.target import Target
from tuner.results.layers import layer_results
from tuner.selection import fitting
from tuner.selection.derive import held_out_picks
from tuner.selection.holdout import Folds
from tuner.selection.samples import LayerSamples, samples_by_kind
from tuner.selection.scoring import score
from tuner.table.baseline import open_results

FITTED = (20, 70)  # the fewest layers whose rule is scored, and those of a GPU's bare sweep


def no_layers(samples: LayerSamples) -> tuple[np.ndarray, np.ndarray]:
    return samples.features[:0], samples.regrets[:0]


def loss(samples: LayerSamples, target: Target, count: int, seed: int) -> float:
    fitted = np.random.default_rng(seed).permutation(len(samples.layers)) < count
    picks = held_out_picks(samples, Folds("", [(fitted, ~fitted)]), target)
    return score("", picks, samples).slowdown - 1


def figures(samples: LayerSamples, target: Target, count: int, seeds: int) -> str:
    ours = [loss(samples, target, count, seed) for seed in range(seeds)]
    # Without made-up layers beside it, a single measured one must be able to have a leaf.
    with patch.multiple(fitting, made_up_layers=no_layers, _MIN_LEAF_ROWS=1):
        plain = [loss(samples, target, count, seed) for seed in range(seeds)]
    error = stdev(a - b for a, b in zip(ours, plain, strict=True)) / seeds**0.5
    return f"{fmean(ours):+.1%} | {fmean(plain):+.1%} | {error:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--seeds", type=int, default=20)
    args = parser.parse_args()
    table = Table.load(args.table)
    with open_results(args.table) as store:
        evidence = store.evidence(table.target)
    every = {choice.method for choices in table.measured.values() for choice in choices}
    ((leader, _),) = Counter(choices[0].method for choices in table.measured.values()).most_common(1)
    print("| methods | layers | fitted to | with made-up layers | without | standard error of the gap |")
    print("|---|---|--:|--:|--:|--:|")
    for name, methods in (("all", every), (f"all but `{leader}`", every - {leader})):
        found = layer_results(evidence, table.target, table.limits, methods)
        for kind, samples in samples_by_kind(found).items():
            for count in FITTED if len(samples.layers) > 2 * max(FITTED) else ():
                row = figures(samples, table.target, count, args.seeds)
                print(f"| {name} | {len(samples.layers)} in {kind} | {count} | {row} |", flush=True)


if __name__ == "__main__":
    main()
