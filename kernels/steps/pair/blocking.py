"""How pair.cl shares its work out among work-items."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tuner.kernels.core.method import largest_work_group
from tuner.kernels.core.space import Bound, Parameter, Params, Space
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.steps.joining import can_join
from tuner.kernels.steps.joining.tickets import ITEMS

_TUNED = ("items", "pixels", "block", "columns")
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

    @classmethod
    def of(cls, sizes: PairSizes, params: Params) -> "PairBlocking":
        """The work-items that are left over share the sums."""
        items, pixels, block, columns = (params[name] for name in _TUNED)
        first_vectors = pixels * sizes.depth // sizes.first_width
        first_parts = max(1, min(items // first_vectors, sizes.taps // 10, 64))
        parts = min(items // ceil_div(columns * pixels, block), ceil_div(sizes.depth, 4), 64)
        return cls(items, pixels, first_parts, block, columns, parts)

    def groups(self, sizes: PairSizes) -> int:
        return ceil_div(sizes.all_pixels, self.pixels) * ceil_div(sizes.channels // sizes.width, self.columns)

    def first_rounds(self, sizes: PairSizes) -> int:
        vectors = self.pixels * sizes.depth // sizes.first_width
        return ceil_div(vectors, self.items) * ceil_div(max(sizes.taps, 1), self.first_parts)

    def local_bytes(self, sizes: PairSizes) -> int:
        first = self.pixels * sizes.depth * (1 + self.first_parts * (self.first_parts > 1))
        return 4 * (first + self.parts * self.pixels * self.columns * sizes.width)

    def expected_us(self, sizes: PairSizes, target: Target) -> float:
        """It orders the first guesses. On an H100 it fits 450 blockings of real pairs to about 20%."""
        groups, rounds = ceil_div(self.groups(sizes), target.compute_units), ceil_div(sizes.depth, self.parts)
        first_terms = self.pixels * sizes.depth // sizes.first_width * max(sizes.taps, 1)
        weight_reads = rounds * self.parts * self.columns * self.pixels // self.block
        return 3.4 + rounds / 20 + groups * (first_terms / 4400 + weight_reads / 13600)


@lru_cache(maxsize=256)
def pair_space(sizes: PairSizes, target: Target) -> Space:
    most, vectors = largest_work_group(target), sizes.channels // sizes.width
    usual = min(most, 512 if target.family == "nvidia" else 128)
    values = (
        {usual, max(usual // 2, 1), max(usual // 4, 1), min(most, 2 * usual)},
        {size for size in (1, 2, 4, 8, 16, 32, 64) if size <= sizes.all_pixels},
        {size for size in (1, 2, 4) if size <= sizes.all_pixels},
        {ceil_div(vectors, slabs) for slabs in (1, 2, 3, 4, 8, 16)},
    )

    def bounds(params: Params) -> Iterator[Bound]:
        found = PairBlocking.of(sizes, params)
        yield Bound("pixels of a work-item", found.block, found.pixels)
        yield Bound("work-items", ceil_div(found.columns * found.pixels, found.block), found.items)
        yield Bound("bytes of local memory", found.local_bytes(sizes), target.local_memory_bytes - 256)
        if can_join(target):  # which leaves a compute unit only 512 work-items at once
            yield Bound("work-items in all", found.groups(sizes) * found.items, ITEMS * target.compute_units)
        yield Bound("terms of a work-item", found.first_rounds(sizes), _MOST_ROUNDS)

    def guesses() -> list[Params]:
        likely = [
            params for items in (usual, max(usual // 2, 1)) for params in space.with_value("items", items)
        ]
        return sorted(likely, key=lambda one: PairBlocking.of(sizes, one).expected_us(sizes, target))[:3]

    parameters = [Parameter(name, tuple(sorted(own))) for name, own in zip(_TUNED, values, strict=True)]
    space = Space(parameters, bounds, guesses)
    return space
