"""How close a predicted configuration comes to a tuned one, on layers that the table has never seen.

    python -m benchmarks.prediction DATABASE|TABLE.json [--layers 20] [--trials 20]

The layers are drawn from the built-in networks. They are tuned in a copy of the database, after the table
is made, or from nothing if only a table is given. Both choices are then run through `Convolution`, and the
predicted one is checked on every element.
"""

import argparse
import random
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.clock import Resident
from tuner import Layer, Table, read_layers, tune
from tuner.kernels.reference.convolution import convolve


def shape(layer: Layer) -> Layer:
    return replace(layer, bias=False, activation=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("db", type=Path)
    parser.add_argument("--layers", type=int, default=20)
    parser.add_argument("--trials", type=int, default=20)
    args = parser.parse_args()
    exported = args.db.suffix == ".json"
    table = Table.load(args.db) if exported else Table.from_db(args.db)
    seen = {shape(layer) for layer in table.measured}
    networks = ("resnet50", "vgg16", "mobilenet-v2", "inception-v3")
    unseen = {shape(x): x for name in networks for x in read_layers(name) if shape(x) not in seen}
    layers = random.Random(0).sample(list(unseen.values()), args.layers)
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "empty.db") if exported else shutil.copy(args.db, folder)
        tuned = tune(layers, trials=args.trials, db=db)

    slowdowns, untuned, errors = [], [], []
    for layer in layers:
        guess, best = Resident(layer, table), Resident(layer, tuned)
        guess_us, best_us = guess.time_us(), best.time_us()
        answer = convolve(layer, guess.operands, guess.x)
        errors.append(float(np.linalg.norm(guess.output() - answer) / np.linalg.norm(answer)))
        slowdowns.append(guess_us / best_us)
        untuned.append(Resident(layer, Table(table.target)).time_us() / best_us)
        picks = f"{guess.conv.choice.source} {guess.conv.choice.method} {guess_us:.1f} us"
        print(f"{layer.describe()}: {picks}, tuned {best.conv.choice.method} {best_us:.1f} us", end="")
        print(f", default {untuned[-1] * best_us:.1f} us")
    print(f"{table.target.name}: slowdown {geometric_mean(slowdowns):.3f}, at most {max(slowdowns):.2f}")
    print(f"with no table: slowdown {geometric_mean(untuned):.3f}, at most {max(untuned):.2f}")
    print(f"largest error {max(errors):.1e}")


if __name__ == "__main__":
    main()
