"""Computes layers' reference answers in the background, and keeps them in files."""

import errno
import itertools
import math
import shutil
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from tuner.device.measure.answers import Answers, host_threads
from tuner.errors import Fault, Status
from tuner.kernels.core.layer import Layer

_SeededLayer = tuple[Layer, int]  # with the seed of the operands


class References:
    """Samples are small, and all stay. Whole answers stay while there is room, the last one used always."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._numbers = folder, itertools.count()
        # The temporary folder of a small board is often in its memory.
        self._room_bytes = min(shutil.disk_usage(folder).free, psutil.virtual_memory().available) // 8
        self._samples: dict[_SeededLayer, Future[Answers]] = {}
        self._wholes: dict[_SeededLayer, Future[Answers]] = {}  # the one used longest ago first
        self._pools = {False: ThreadPoolExecutor(1), True: ThreadPoolExecutor(1)}  # a sample must not wait
        self._stop = threading.Event()
        self._guessed_s = self._taken_s = 0.5  # summed over whole answers, to correct later guesses
        self._blas = threadpool_limits(1)  # else each of the two threads could restore the other's limit

    def close(self) -> None:
        self.stop()
        for pool in self._pools.values():
            pool.shutdown(cancel_futures=True)
        self._blas.restore_original_limits()

    def sample(self, layer: Layer, seed: int) -> Future[Answers]:
        if (layer, seed) not in self._samples or _failed(self._samples[layer, seed]):
            self._samples[layer, seed] = self._start(layer, seed, whole=False)
        return self._samples[layer, seed]

    def whole(self, layer: Layer, seed: int) -> Answers:
        """Waits for them. The files of other whole answers may be deleted."""
        future = self._wholes.pop((layer, seed), None)
        for key in list(self._wholes):
            if not self._has_room(layer) and self._wholes[key].done():
                _delete(self._wholes.pop(key))
        if future is None or _failed(future):
            future = self._start(layer, seed, whole=True)
        self._wholes[layer, seed] = future
        return future.result()

    def prepare(self, layer: Layer, seed: int) -> None:
        """Starts on the whole answers, if there is room for them."""
        if (layer, seed) not in self._wholes and self._has_room(layer):
            self._wholes[layer, seed] = self._start(layer, seed, whole=True)

    def at_work(self, layer: Layer, seed: int) -> bool:
        return (layer, seed) in self._wholes and not self._wholes[layer, seed].done()

    def expected_s(self, layer: Layer, seed: int) -> float:
        """Returns how long `whole` will take."""
        ready = (layer, seed) in self._wholes and self._wholes[layer, seed].done()
        return 0.0 if ready else _guess_s(layer) * self._taken_s / self._guessed_s

    def stop(self) -> None:
        """Gives up the whole answers that are not ready, so that the host is quiet."""
        self._stop.set()
        self._pools[True].submit(bool).result()
        self._wholes = {key: future for key, future in self._wholes.items() if not _failed(future)}
        self._stop.clear()

    def _has_room(self, layer: Layer) -> bool:
        layers = layer, *(other for other, _ in self._wholes)
        return sum(4 * math.prod(one.output_shape) for one in layers) <= self._room_bytes

    def _start(self, layer: Layer, seed: int, *, whole: bool) -> Future[Answers]:
        path = self._folder / f"answers-{next(self._numbers)}"
        return self._pools[whole].submit(self._compute, layer, seed, whole, path)

    def _compute(self, layer: Layer, seed: int, whole: bool, path: Path) -> Answers:
        started = time.monotonic()
        try:
            answers = Answers.compute(layer, seed, whole=whole, path=path, stop=self._stop if whole else None)
        except BaseException as error:
            path.unlink(missing_ok=True)
            if isinstance(error, MemoryError):
                raise Fault(Status.OUT_OF_MEMORY, "the host ran out of memory for the reference") from None
            if isinstance(error, OSError):  # a failed write names no file
                raise OSError(error.errno or errno.EIO, error.strerror, str(path)) from None
            raise
        if whole:
            self._guessed_s += _guess_s(layer)
            self._taken_s += time.monotonic() - started
        return answers


def _guess_s(layer: Layer) -> float:
    """Each of a kernel's rows is a pass over the input and the output."""
    passes = layer.kernel[0] * (math.prod(layer.input_shape) + math.prod(layer.output_shape))
    return 0.005 + (layer.operations / 2e10 + passes / 1e8) / min(host_threads(), 8)


def _failed(future: Future[Answers]) -> bool:
    return future.done() and future.exception() is not None


def _delete(future: Future[Answers]) -> None:
    if not _failed(future) and isinstance(path := future.result().values, Path):
        path.unlink(missing_ok=True)
