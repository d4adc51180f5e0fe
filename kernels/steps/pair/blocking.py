"""How pair.cl shares its work out among work-items."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tuner.kernels.core.method import largest_work_group
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div

_MOST_ROUNDS = 64  # terms of the first step for one work-item, since they are unrolled


class PairSizes(NamedTuple):
    """The two steps fix these macros of pair.cl."""

    all_pixels: int
    depth: int
    channels: int
    taps: int
    first_width: int
    width: int


class PairBlocking(NamedTuple):
    """These macros of pair.cl are chosen."""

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
        """This fits 450 blockings of MobileNet's and EfficientNet's pairs on an H100, to about 20%."""
        groups, rounds = ceil_div(self.groups(sizes), target.compute_units), ceil_div(sizes.depth, self.parts)
        first_terms = self.pixels * sizes.depth // sizes.first_width * max(sizes.taps, 1)
        weight_reads = rounds * self.parts * self.columns * self.pixels // self.block
        return 3.4 + rounds / 20 + groups * (first_terms / 4400 + weight_reads / 13600)


@lru_cache(maxsize=256)
def best_blocking(sizes: PairSizes, target: Target) -> PairBlocking | None:
    """Returns None if nothing fits the device."""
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
