"""The launch of a step together with the step before it: see pair.cl."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tuner.kernels.core.method import largest_work_group
from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.source import C_TYPES
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ELEMENTS, aligned_width, ceil_div
from tuner.kernels.steps.code import Code, widest
from tuner.kernels.steps.launches import (
    Elements,
    Launches,
    arguments,
    count_taps,
    generated,
    vector_width,
)
from tuner.kernels.steps.steps import Conv, Reduction, Step

_MOST_ROUNDS = 64  # terms of the first step for one work-item, since they are unrolled


class PairSizes(NamedTuple):
    """The macros of pair.cl that the layers fix."""

    all_pixels: int
    depth: int
    channels: int
    taps: int
    first_width: int
    width: int


class PairBlocking(NamedTuple):
    """Those that are chosen."""

    items: int
    pixels: int
    first_parts: int
    block: int
    columns: int
    parts: int

    def groups(self, sizes: PairSizes) -> int:
        return ceil_div(sizes.all_pixels, self.pixels) * ceil_div(sizes.channels // sizes.width, self.columns)

    def first_rounds(self, sizes: PairSizes) -> int:
        vectors = self.pixels * sizes.depth // sizes.first_width
        return ceil_div(vectors, self.items) * ceil_div(max(sizes.taps, 1), self.first_parts)

    def local_bytes(self, sizes: PairSizes) -> int:
        first = self.pixels * sizes.depth * (1 + self.first_parts * (self.first_parts > 1))
        return 4 * (first + self.parts * self.pixels * self.columns * sizes.width)

    def expected_us(self, sizes: PairSizes, target: Target) -> float:
        """Fitted to 450 blockings of MobileNet's and EfficientNet's pairs on an H100, to within about 20%."""
        groups, rounds = ceil_div(self.groups(sizes), target.compute_units), ceil_div(sizes.depth, self.parts)
        first_terms = self.pixels * sizes.depth // sizes.first_width * max(sizes.taps, 1)
        weight_reads = rounds * self.parts * self.columns * self.pixels // self.block
        return 3.4 + rounds / 20 + groups * (first_terms / 4400 + weight_reads / 13600)


def sizes_of(step: Step, before: Step, conv: Conv) -> PairSizes:
    layer = conv.layer
    return PairSizes(
        conv.input.size // layer.in_channels,
        layer.in_channels,
        layer.out_channels,
        count_taps(before.source) if isinstance(before.source, Reduction) else 0,
        vector_width(before, aligned_width(4, layer.in_channels)),
        widest(aligned_width(4, layer.out_channels), [step.out, *step.formula.views]),
    )


@lru_cache(maxsize=256)
def best_blocking(sizes: PairSizes, target: Target) -> PairBlocking | None:
    """None if nothing fits the device."""
    return min(blockings(sizes, target), key=lambda one: one.expected_us(sizes, target), default=None)


def blockings(sizes: PairSizes, target: Target) -> Iterator[PairBlocking]:
    largest = min(largest_work_group(target), 512 if target.family == "nvidia" else 128)
    for items in {largest, max(largest // 2, 1)}:
        for pixels in (size for size in (1, 2, 4, 8, 16, 32, 64) if size <= sizes.all_pixels):
            first_vectors = pixels * sizes.depth // sizes.first_width
            first_parts = max(1, min(items // first_vectors, sizes.taps // 10, 64))
            for columns in {ceil_div(sizes.channels // sizes.width, slabs) for slabs in (1, 2, 3, 4, 8, 16)}:
                for block in (size for size in (1, 2, 4) if size <= pixels):
                    parts = min(items // (columns * pixels // block), ceil_div(sizes.depth, 4), 64)
                    found = PairBlocking(items, pixels, first_parts, block, columns, parts)
                    fits = found.local_bytes(sizes) <= target.local_memory_bytes - 256
                    if parts and fits and found.first_rounds(sizes) <= _MOST_ROUNDS:
                        yield found


def pair_launches(step: Step, before: Step, conv: Conv, elements: Elements, target: Target) -> Launches:
    sizes, code = sizes_of(step, before, conv), Code(elements)
    blocking = best_blocking(sizes, target)
    assert blocking, "steps are paired only where they fit"
    reduction = before.source if isinstance(before.source, Reduction) else None
    if reduction:
        code.function("term", reduction.formula, sizes.first_width, tap_axes=reduction.axes)
    code.function(
        "finish_first", before.formula, sizes.first_width, result=reduction.result if reduction else None
    )
    code.function("finish", step.formula, sizes.width, result=conv.result)
    code.store("store", step.out, sizes.width, guard_nan=conv.gaps)
    defines = {name.upper(): value for name, value in (sizes._asdict() | blocking._asdict()).items()}
    defines["OUT_TYPE"] = C_TYPES[elements[step.out.storage]]
    defines["RHS_TYPE"] = C_TYPES[ELEMENTS[conv.layer.dtype]]
    launch = Launch(
        "pair",
        generated(target, defines, "steps/pair.cl", code),
        "model_pair",
        ("output", "weights", "epilogue", *arguments(code)),
        blocking.groups(sizes),
        blocking.items,
    )
    return Launches.of(
        Plan(run=(launch,)), step, code, weights=np.ascontiguousarray(conv.weights[:, :, 0, 0].T)
    )
