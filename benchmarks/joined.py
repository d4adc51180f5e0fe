"""Runs each model's joined launches many times on changing inputs, and compares them with separate launches.

    python -m benchmarks.joined nets/resnet50.onnx nets/minilm.onnx --dtype f16

Each model has a process of its own, so that they all compete for the GPU. Exits 1 if an output ever differs.
"""

import argparse
import hashlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from threading import Barrier

import numpy as np

from tuner.cli.models.profiling import Subject
from tuner.cli.models.tables import local_table
from tuner.kernels.core.limits import Limits

_INPUTS = 7


def differences(db: str | None, dtype: str, runs: int, ready: Barrier, source: str) -> tuple[int, int]:
    """Returns the launches of a run, and the number of runs whose outputs differed."""
    subject = Subject(source, local_table(db, None, Limits()), None, dtype, [])
    loaded, names, rng = subject.loaded, subject.model.output_names, np.random.default_rng(0)
    feeds = [
        {name: rng.permutation(x.ravel()).reshape(x.shape) for name, x in subject.feed.items()}
        for _ in range(_INPUTS)
    ]

    def digest(turn: int) -> bytes:
        return hashlib.sha256(
            b"".join(y.tobytes() for y in loaded.run(feeds[turn % _INPUTS], names))
        ).digest()

    loaded.launch = loaded.apart.launch
    right = list(map(digest, range(_INPUTS)))
    del loaded.launch
    ready.wait()
    return loaded.launches, sum(digest(turn) != right[turn % _INPUTS] for turn in range(runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--db")
    parser.add_argument("--dtype", default="f32")
    parser.add_argument("--runs", type=int, default=10_000)
    args, context = parser.parse_args(), get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(args.models), context) as pool:
        one = partial(differences, args.db, args.dtype, args.runs, manager.Barrier(len(args.models)))
        found = list(pool.map(one, args.models))
    for source, (launches, wrong) in zip(args.models, found, strict=True):
        print(f"{source}: {launches} launches, and {wrong} of {args.runs} runs differed")
    raise SystemExit(any(wrong for _, wrong in found))


if __name__ == "__main__":
    main()
