"""Tensors share buffers when their lifetimes do not meet.

They share whole buffers and not parts of one: a buffer then never passes the device's limit for one, and no
driver has to get overlapping sub-buffers right.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)


class Lifetime(NamedTuple):
    first: int  # the number of a step, or of a moment that several share
    last: int
    size_bytes: int

    @property
    def steps(self) -> int:
        """Returns them as the bits of a number."""
        return (2 << self.last) - (1 << self.first)


def share(lifetimes: Mapping[K, Lifetime]) -> tuple[dict[K, int], list[int]]:
    """Returns each tensor's buffer, and their sizes. The largest go first, into the smallest free one."""
    numbers: dict[K, int] = {}
    sizes_bytes: list[int] = []
    busy: list[int] = []
    for key, lifetime in sorted(lifetimes.items(), key=lambda item: -item[1].size_bytes):
        free = (number for number in reversed(range(len(busy))) if not busy[number] & lifetime.steps)
        numbers[key] = next(free, len(busy))
        if numbers[key] == len(busy):
            sizes_bytes.append(lifetime.size_bytes)
            busy.append(0)
        busy[numbers[key]] |= lifetime.steps
    return numbers, sizes_bytes
