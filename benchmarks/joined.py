"""Runs each model's joined launches many times on changing inputs, whose outputs must repeat bit for bit.

    python -m benchmarks.joined nets/resnet50.onnx nets/minilm.onnx --dtype f16

Each model has a process of its own, so that they all compete for the GPU. Exits 1 if an output ever
differs. It also prints how far the outputs are from those of separate launches.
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
from tuner.model.errors import relative_error

_INPUTS = 7


def differences(db: str | None, dtype: str, runs: int, ready: Barrier, source: str) -> tuple[int, int, float]:
    """Returns a run's launches, the runs whose outputs differed, and the error against separate launches."""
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
    apart = [y.copy() for feed in feeds for y in loaded.run(feed, names)]
    del loaded.launch
    error = max(map(relative_error, (y for feed in feeds for y in loaded.run(feed, names)), apart))
    right = list(map(digest, range(_INPUTS)))
    ready.wait()
    return loaded.launches, sum(digest(turn) != right[turn % _INPUTS] for turn in range(runs)), error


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
    for source, (launches, wrong, error) in zip(args.models, found, strict=True):
        print(f"{source}: {launches} launches, {wrong} of {args.runs} runs differed, error {error:.0e}")
    raise SystemExit(any(wrong for _, wrong, _ in found))


if __name__ == "__main__":
    main()
