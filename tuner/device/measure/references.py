"""Computes problems' reference answers in the background, and keeps them in files."""

import errno
import itertools
import secrets
import shutil
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from tuner.device.measure.answers import Answers, host_threads
from tuner.errors import Fault, Status
from tuner.kernels.core.problem import Problem, StepProblem, layer_of

_Seeded = tuple[Problem, int]  # with the seed of the operands


class References:
    """Samples are small, and all stay. Whole answers stay while there is room, the last one used always."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._numbers = folder, itertools.count()
        # The finals add this to the trials' seed, so all those of one sweep share their whole answers.
        self.seed_offset = 1 + secrets.randbits(32)
        # The temporary folder of a small board is often in its memory.
        self._room_bytes = min(shutil.disk_usage(folder).free, psutil.virtual_memory().available) // 8
        self._samples: dict[_Seeded, Future[Answers]] = {}
        self._wholes: dict[_Seeded, Future[Answers]] = {}  # the one used longest ago first
        self._pools = {False: ThreadPoolExecutor(1), True: ThreadPoolExecutor(1)}  # a sample must not wait
        self._stop = threading.Event()
        self._guessed_s = self._taken_s = 0.5  # summed over whole answers, to correct later guesses
        self._blas = threadpool_limits(1)  # else each of the two threads could restore the other's limit

    def close(self) -> None:
        self.stop()
        for pool in self._pools.values():
            pool.shutdown(cancel_futures=True)
        self._blas.restore_original_limits()

    def sample(self, problem: Problem, seed: int) -> Future[Answers]:
        if (problem, seed) not in self._samples or _failed(self._samples[problem, seed]):
            self._samples[problem, seed] = self._start(problem, seed, whole=False)
        return self._samples[problem, seed]

    def whole(self, problem: Problem, seed: int) -> Answers:
        """Waits for them. The files of other whole answers may be deleted."""
        future = self._wholes.pop((problem, seed), None)
        lacking_bytes = self._lacking_bytes(problem)
        for other, its_seed in list(self._wholes):
            if lacking_bytes > 0 and self._wholes[other, its_seed].done():
                _delete(self._wholes.pop((other, its_seed)))
                lacking_bytes -= 4 * other.output_size
        if future is None or _failed(future):
            future = self._start(problem, seed, whole=True)
        self._wholes[problem, seed] = future
        return future.result()

    def prepare(self, problem: Problem, seed: int) -> None:
        """Starts on the whole answers, if there is room for them."""
        if (problem, seed) not in self._wholes and self._lacking_bytes(problem) <= 0:
            self._wholes[problem, seed] = self._start(problem, seed, whole=True)

    def at_work(self, problem: Problem, seed: int) -> bool:
        return (problem, seed) in self._wholes and not self._wholes[problem, seed].done()

    def expected_s(self, problem: Problem, seed: int) -> float:
        """Returns how long `whole` will take."""
        ready = (problem, seed) in self._wholes and self._wholes[problem, seed].done()
        return 0.0 if ready else _guess_s(problem) * self._taken_s / self._guessed_s

    def stop(self) -> None:
        """Gives up the whole answers that are not ready, so that the host is quiet."""
        self._stop.set()
        self._pools[True].submit(bool).result()
        self._wholes = {key: future for key, future in self._wholes.items() if not _failed(future)}
        self._stop.clear()

    def _lacking_bytes(self, problem: Problem) -> int:
        problems = problem, *(other for other, _ in self._wholes)
        return sum(4 * one.output_size for one in problems) - self._room_bytes

    def _start(self, problem: Problem, seed: int, *, whole: bool) -> Future[Answers]:
        path = self._folder / f"answers-{next(self._numbers)}"
        return self._pools[whole].submit(self._compute, problem, seed, whole, path)

    def _compute(self, problem: Problem, seed: int, whole: bool, path: Path) -> Answers:
        started = time.monotonic()
        try:
            answers = Answers.compute(
                problem, seed, whole=whole, path=path, stop=self._stop if whole else None
            )
        except BaseException as error:
            path.unlink(missing_ok=True)
            if isinstance(error, MemoryError):
                raise Fault(Status.OUT_OF_MEMORY, "the host ran out of memory for the reference") from None
            if isinstance(error, OSError):  # a failed write names no file
                raise OSError(error.errno or errno.EIO, error.strerror, str(path)) from None
            raise
        if whole:
            self._guessed_s += _guess_s(problem)
            self._taken_s += time.monotonic() - started
        return answers


def _guess_s(problem: Problem) -> float:
    """Each of a kernel's rows is a pass over the input and the output. A step's formula takes several,
    and far more where it quantises, since every rounding's doubt is followed through it. Attention and
    pairs are mostly matrix products, whose operations cost as little as a layer's.
    """
    layer = layer_of(problem)
    if layer:
        passes = layer.kernel[0] * (layer.input_size + layer.output_size)
    else:
        products = isinstance(problem, StepProblem) and (problem.is_pair or problem.kind == "attention")
        passes = 5 * (problem.input_size if products else problem.operations)
    if isinstance(problem, StepProblem):
        passes += (40 if layer and layer.quantised else 10) * problem.output_size
    return 0.005 + (problem.operations / 2e10 + passes / 1e8) / min(host_threads(), 8)


def _failed(future: Future[Answers]) -> bool:
    return future.done() and future.exception() is not None


def _delete(future: Future[Answers]) -> None:
    if not _failed(future) and isinstance(path := future.result().values, Path):
        with suppress(OSError):  # Windows keeps a file that is being read; it goes with its folder
            path.unlink()
