"""Runs each model's joined launches many times on changing inputs, whose outputs must repeat bit for bit.

    python -m benchmarks.joined nets/*.onnx --dtype f16

Each model has a process of its own, and all of them compete for the GPU until the last has made its runs.
Exits 1 if an output ever differs. It also prints how far the outputs are from those of separate launches.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from threading import Barrier, Thread

import numpy as np

from tuner.cli.models.profiling import Subject
from tuner.cli.models.tables import local_table
from tuner.kernels.core.limits import Limits
from tuner.model.errors import relative_error

_INPUTS = 7


class Repeated:
    """A model with a few inputs, and the outputs that it first gave for them."""

    def __init__(self, source: str, db: str | None, dtype: str) -> None:
        subject = Subject(source, local_table(db, None, Limits()), None, dtype, [])
        self.loaded, self._names = subject.loaded, subject.model.output_names
        rng = np.random.default_rng(0)
        self._feeds = [
            {name: rng.permutation(x.ravel()).reshape(x.shape) for name, x in subject.feed.items()}
            for _ in range(_INPUTS)
        ]
        self.loaded.launch = self.loaded.apart.launch
        apart = [y.copy() for turn in range(_INPUTS) for y in self._outputs(turn)]
        del self.loaded.launch
        self.error = max(map(relative_error, (y for at in range(_INPUTS) for y in self._outputs(at)), apart))
        self._first = [[y.tobytes() for y in self._outputs(turn)] for turn in range(_INPUTS)]
        self.runs = self.wrong = 0

    def run(self) -> None:
        self.wrong += [y.tobytes() for y in self._outputs(self.runs)] != self._first[self.runs % _INPUTS]
        self.runs += 1

    def _outputs(self, turn: int) -> list[np.ndarray]:
        return self.loaded.run(self._feeds[turn % _INPUTS], self._names)


def compete(args: argparse.Namespace, together: Barrier, source: str) -> int:
    """Returns the number of runs whose outputs differed."""
    try:
        model = Repeated(source, args.db, args.dtype)
        joins = model.loaded.launches < len(model.loaded.apart.kernels)
        together.wait()
        while joins and model.runs < args.runs:
            model.run()
        (waiting := Thread(target=together.wait)).start()
        while joins and waiting.is_alive():
            model.run()
        waiting.join()
    except Exception:
        together.abort()  # or the others would wait for ever
        raise
    found = f"{model.wrong} of {model.runs} runs differed, error {model.error:.0e}"
    print(f"{source}: {model.loaded.launches} launches, {found if joins else 'none of them joined'}")
    return model.wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--db")
    parser.add_argument("--dtype", default="f32")
    parser.add_argument("--runs", type=int, default=10_000)
    args, context = parser.parse_args(), get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(args.models), context) as pool:
        wrong = list(pool.map(partial(compete, args, manager.Barrier(len(args.models))), args.models))
    raise SystemExit(any(wrong))


if __name__ == "__main__":
    main()
