"""How close a predicted configuration comes to a tuned one, on layers that the table has never seen.

    python -m benchmarks.prediction DATABASE|TABLE.json [--layers 50] [--trials 20]

The layers are drawn from the built-in networks. They are tuned in a copy of the database, after the table
is made, or from nothing if only a table is given. Both choices are then run through `Convolution`, and the
predicted one is checked on every element. On a fast GPU, launching takes most of these layers' clock time,
so only the time on the device tells their configurations apart.
"""

import argparse
import random
import shutil
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.clock import Resident
from tests.answers import convolve
from tuner import Layer, Table, read_layers, tune

ROUNDS = 5  # in turn, since launches are slow for a while after the host has computed a reference


def shape(layer: Layer) -> Layer:
    return replace(layer, bias=False, activation=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("db", type=Path)
    parser.add_argument("--layers", type=int, default=50)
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

    slowdowns, errors = defaultdict(list), []
    for layer in layers:
        guess, best, default = (Resident(layer, one) for one in (table, tuned, Table(table.target)))
        print(f"{layer.describe()}: predicted {guess.conv.choice.method}, tuned {best.conv.choice.method}")
        for clock, time_us in (("by the clock", Resident.time_us), ("on the device", Resident.device_us)):
            rounds = [[time_us(one) for one in (guess, best, default)] for _ in range(ROUNDS)]
            guess_us, best_us, default_us = np.median(rounds, axis=0)
            slowdowns[f"predicted, {clock}"].append(guess_us / best_us)
            slowdowns[f"with no table, {clock}"].append(default_us / best_us)
            print(f"  {clock}: predicted {guess_us:.1f} us, tuned {best_us:.1f}, default {default_us:.1f}")
        answer = convolve(layer, guess.operands, guess.x)
        errors.append(float(np.linalg.norm(guess.output() - answer) / np.linalg.norm(answer)))
    print(table.target.name)
    for name, ratios in slowdowns.items():
        print(f"{name}: slowdown {geometric_mean(ratios):.3f}, at most {max(ratios):.2f}")
    print(f"largest error {max(errors):.1e}")


if __name__ == "__main__":
    main()
