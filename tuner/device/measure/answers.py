"""The reference's answers for a problem's random operands, wherever they are to be compared."""

import io
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from tuner.device.listing import usable_cores
from tuner.errors import Fault, Status
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.operands import Array
from tuner.kernels.core.problem import Problem, StepProblem
from tuner.kernels.core.tensor import LayerTensors, Tensor
from tuner.kernels.problems.operands import StepOperands
from tuner.kernels.problems.rivals import Rivals
from tuner.kernels.reference.convolution import Box
from tuner.kernels.reference.random_operands import STRIP_ELEMENTS, RandomOperands

AnswersKey = tuple[Problem | Rivals, int, bool]  # with the operands' seed, and whether the answers are whole
_GAP = 4096  # elements between two of a step's answers, past which they lie in two regions


class Region(NamedTuple):
    """A region is `blocks` that are `pitch` output elements apart, each of `rows` runs of `length`."""

    first: int
    blocks: int
    pitch: int
    rows: int
    row_pitch: int
    length: int

    @classmethod
    def of(cls, box: Box, out: Tensor) -> "Region":
        (images, rows, columns), channels = box.shape, out.size.group * out.size.channel
        first = box.images[0] * out.stride.batch + box.rows[0] * out.stride.y + box.columns[0] * out.stride.x
        if out.planar:
            return cls(first, images * channels, out.stride.channel, rows, out.stride.y, columns)
        return cls(first, images * rows, out.stride.y, 1, out.stride.y, columns * channels)

    @property
    def reach(self) -> int:
        """Counts the elements from a block's first to past its last."""
        return (self.rows - 1) * self.row_pitch + self.length

    @property
    def size(self) -> int:
        return self.blocks * self.rows * self.length

    def view(self, values: Array) -> Array:
        """Returns the region as a view of dense values that start at its first element."""
        strides = (step * values.itemsize for step in (self.pitch, self.row_pitch, 1))
        return as_strided(values, (self.blocks, self.rows, self.length), tuple(strides))


@dataclass(frozen=True)
class Answers:
    """Answers cover all of the output or a sample. Rounding them to float32 adds 3e-8 to an error.

    Where an answer is NaN, any value will do. Whole models are only timed, and have no answers.
    """

    problem: Problem | Rivals
    seed: int  # of the operands
    whole: bool
    regions: Sequence[Region] = ()
    values: Path | bytes = b""  # of one region after the other
    squares: float = 0.0  # their sum
    largest: float = 0.0

    @classmethod
    def compute(
        cls,
        problem: Problem,
        seed: int,
        *,
        whole: bool,
        path: Path | None = None,
        stop: threading.Event | None = None,
    ) -> "Answers":
        """Writes to the file `path`, or else to memory. Raises CancelledError soon after `stop` is set."""
        regions, squares, largest = [], 0.0, 0.0
        with path.open("wb") if path else io.BytesIO() as file:
            for region, values in _computed(_parts(problem, seed, whole), stop or threading.Event()):
                known = np.nan_to_num(values) if isinstance(problem, StepProblem) else values
                squares += float(np.vdot(known, known))
                largest = max(largest, float(known.max()), -float(known.min()))
                regions.append(region)
                file.write(values.data)
            stored = file.getvalue() if isinstance(file, io.BytesIO) else Path(file.name)
        return cls(problem, seed, whole, regions, stored, squares, largest)

    @property
    def key(self) -> AnswersKey:
        return self.problem, self.seed, self.whole

    def operands(self) -> RandomOperands | StepOperands | Rivals:
        """Returns the buffers that the plans are given, and what fills them."""
        if isinstance(self.problem, Layer):
            return RandomOperands(self.problem, self.seed)
        return self.problem if isinstance(self.problem, Rivals) else StepOperands(self.problem, self.seed)

    @property
    def poison(self) -> int:
        """Returns a byte to fill outputs with. Both are NaN or huge as floats; an 8-bit answer may be one."""
        return 0x7F if self.whole else 0xFF

    @property
    def starts(self) -> list[int]:
        """Returns where each region's answers begin among the values."""
        return [0, *itertools.accumulate(region.size for region in self.regions[:-1])]

    def read(self, start: int, count: int) -> Array:
        """Any thread may call this."""
        if isinstance(self.values, bytes):
            return np.frombuffer(self.values, np.float32, count, 4 * start)
        return np.fromfile(self.values, np.float32, count, offset=4 * start)

    def differences(self, read: Callable[[Region], Array]) -> tuple[float, float]:
        """Returns the sum of squared differences from the output that `read` gives, and the largest one."""
        regions, starts, threads = self.regions, self.starts, host_threads()
        found: list[tuple[float, float]] = []
        with ThreadPoolExecutor(threads) as pool:
            each = pool.map if self.whole else map  # a sample takes less time than starting threads
            for first in range(0, len(regions), 2 * threads):  # which bounds the memory
                part = slice(first, first + 2 * threads)
                found += each(self._difference, map(read, regions[part]), starts[part])
        squares, worst = zip(*found, strict=True)
        return sum(squares), max(worst)

    def _difference(self, given: Array, start: int) -> tuple[float, float]:
        with np.errstate(all="ignore"):
            answers = self.read(start, given.size).reshape(given.shape)
            difference = np.where(np.isnan(answers), 0, answers - given)
            largest = max(float(difference.max()), -float(difference.min()))
            return float(np.vdot(difference, difference)), largest

    def errors(self, overrun: str | None, squares: float, worst: float) -> tuple[float, float]:
        """Returns a run's error in the norm and at its worst element, given its `differences`.

        Raises Fault if `overrun` names a buffer.
        """
        if overrun:
            raise Fault(Status.WRONG, f"it wrote past the end of the buffer '{overrun}'")
        if not math.isfinite(squares):
            return math.inf, math.inf
        return math.sqrt(squares / (self.squares or 1)), worst / (self.largest or 1)


def host_threads() -> int:
    """Returns how many threads work on a layer's strips. Each holds some tens of megabytes."""
    return min(len(usable_cores()), 16)


_Answered = list[tuple[Region, Array]]


def _parts(problem: Problem, seed: int, whole: bool) -> list[Callable[[], _Answered]]:
    if isinstance(problem, StepProblem):
        return [partial(_in_regions, part) for part in StepOperands(problem, seed).parts(whole=whole)]
    randoms, output = RandomOperands(problem, seed), LayerTensors.of(problem).output

    def answer(box: Box) -> _Answered:
        values = randoms.reference(box)
        laid_out = np.moveaxis(values, 3, 1) if problem.layout == "nchw" else values
        return [(Region.of(box, output), np.ascontiguousarray(laid_out, np.float32))]

    return [partial(answer, box) for box in (randoms.strips() if whole else randoms.sample())]


def _in_regions(part: Callable[[], tuple[Array, Array]]) -> _Answered:
    """A step may write anywhere in its output. What lies between its elements has no answer."""
    offsets, values = part()
    order, found = np.argsort(offsets, kind="stable"), []
    offsets, values = offsets[order], values[order]
    cuts = 1 + np.flatnonzero((np.diff(offsets) > _GAP) | (np.diff(offsets // STRIP_ELEMENTS) > 0))
    for places, own in zip(np.split(offsets, cuts), np.split(values, cuts), strict=True):
        first, length = int(places[0]), int(places[-1] - places[0]) + 1
        answers = np.full(length, np.nan, np.float32)
        answers[places - first] = own
        found.append((Region(first, 1, length, 1, length, length), answers))
    return found


def _computed(
    parts: Sequence[Callable[[], _Answered]], stop: threading.Event
) -> Iterator[tuple[Region, Array]]:
    """Threads take a part each, which scales better than threads within BLAS."""

    def answer(part: Callable[[], _Answered]) -> _Answered:
        if stop.is_set():
            raise CancelledError
        return part()

    threads = host_threads()
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(parts), 2 * threads):
            yield from itertools.chain.from_iterable(pool.map(answer, parts[first : first + 2 * threads]))
