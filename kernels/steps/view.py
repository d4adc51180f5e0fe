"""Tensors as views of flat storage. Transposing, slicing, padding and broadcasting move no data."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tuner.kernels.core.operands import Array
from tuner.kernels.steps.operations import value_type

Shape = tuple[int, ...]

LARGE_CONSTANT = 1 << 16  # elements. A larger one keeps its own type, in a buffer of its own.


@dataclass(eq=False)
class Storage:
    """The model's inputs and outputs have a `name`, and constants have `values`.

    `element` is the type of an input or an output. For any other floats it is the least precise one allowed.
    """

    size: int
    name: str = ""
    element: str = ""
    values: Array | None = None

    @classmethod
    def constant(cls, flat: Array) -> "Storage":
        keeps_type = flat.dtype.kind in "biu" or (flat.dtype == np.float16 and flat.size > LARGE_CONSTANT)
        values = flat if keeps_type else flat.astype(np.float32, copy=False)
        return cls(flat.size, element=values.dtype.name, values=values)

    @property
    def type(self) -> str:
        """Returns the type that its values have in a formula."""
        return value_type(self.element)


class Digit(NamedTuple):
    """A digit is axes that act as one: `size` positions, `place` apart in a count, and `stride` in memory."""

    place: int
    size: int
    stride: int


@dataclass(frozen=True)
class Index:
    """Gives each position in `shape` the offset plus each coordinate times its stride."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    def __post_init__(self) -> None:
        strides = tuple(stride * (size > 1) for size, stride in zip(self.shape, self.strides, strict=True))
        object.__setattr__(self, "strides", strides)

    @classmethod
    def dense(cls, shape: Sequence[int], order: Sequence[int] | None = None) -> "Index":
        """Leaves no gaps. `order` lists the axes as they lie in memory, the slowest first."""
        strides, stride = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = stride
            stride *= shape[axis]
        return cls(tuple(shape), tuple(strides))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """Lists the axes as they lie in memory, the slowest first."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]) or -math.inf)

    def printed(self) -> str:
        """Gives each axis as its size and its stride, and then any offset."""
        axes = ", ".join(f"{size}:{stride}" for size, stride in zip(self.shape, self.strides, strict=True))
        return f"{axes} {self.offset:+}" if self.offset else axes

    def fills(self, storage: Storage) -> bool:
        """Says whether it reaches each element exactly once, and every axis runs forwards."""
        return self.size == storage.size and self == Index.dense(self.shape, self.order)

    def transposed(self, axes: Sequence[int]) -> "Index":
        return Index(tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes), self.offset)

    def broadcast(self, shape: Shape) -> "Index":
        return Index(shape, (0,) * (len(shape) - len(self.shape)) + self.strides, self.offset)

    def walked(self, axis: int, start: int, *walks: tuple[int, int]) -> "Index":
        """Puts an axis for each (size, step) in the place of `axis`. They walk along it from `start`."""
        sizes, strides = (size for size, _ in walks), (step * self.strides[axis] for _, step in walks)
        return Index(
            (*self.shape[:axis], *sizes, *self.shape[axis + 1 :]),
            (*self.strides[:axis], *strides, *self.strides[axis + 1 :]),
            self.offset + start * self.strides[axis],
        )

    def split(self, shape: Shape) -> "Index":
        """Returns it in a shape whose axes are its own, cut into several."""
        found = self.through(Index.dense(self.shape), Index.dense(shape))
        assert found
        return found

    def cut_at(self, strides: Iterable[int]) -> Shape:
        """Returns its shape, with each axis cut wherever it passes one of these strides evenly."""
        shape: list[int] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            sizes: list[int] = []
            for place in sorted(strides):
                if 0 < stride < place < stride * size and not place % stride and not size % (place // stride):
                    sizes.append(place // stride)
                    size, stride = size // sizes[-1], place
            shape += [size, *reversed(sizes)]
        return tuple(shape)

    def digits(self) -> list[Digit]:
        """Lists the digits, from the last axis on."""
        found: list[Digit] = []
        place = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size > 1 and found and stride == found[-1].size * found[-1].stride:
                found[-1] = found[-1]._replace(size=found[-1].size * size)
            elif size > 1:
                found.append(Digit(place, size, stride))
            place *= size
        return found

    def through(self, layout: "Index", wanted: "Index") -> "Index | None":
        """Returns this index at the positions that `wanted` picks, if they are stored as the dense `layout`.

        It returns None if strides cannot express that. A reshape is the simplest case.
        """
        digits = self.transposed(layout.order).digits()
        first = [wanted.offset // digit.place % digit.size for digit in digits]
        lowest, highest, strides = list(first), list(first), []
        for size, stride in zip(wanted.shape, wanted.strides, strict=True):
            if not stride:
                strides.append(0)
                continue
            number = sum(digit.place <= abs(stride) for digit in digits) - 1
            step, rest = divmod(stride, digits[number].place)
            (highest if step > 0 else lowest)[number] += step * (size - 1)
            if rest or lowest[number] < 0 or highest[number] >= digits[number].size:
                return None
            strides.append(step * digits[number].stride)
        offset = self.offset + sum(at * digit.stride for at, digit in zip(first, digits, strict=True))
        return Index(wanted.shape, tuple(strides), offset)


class Edge(NamedTuple):
    """A position is padding unless its `coordinate` is at least 0 and under `size`."""

    coordinate: Index
    size: int


class Lookup(NamedTuple):
    """Adds `stride` times an entry of a table to the offset of each position.

    A constant table is right as it is. A computed one counts along an axis of `size`, from its end if an
    entry is negative, and a kernel raises a flag for an entry that is out of that range.
    """

    table: Storage
    entry: Index
    stride: int
    size: int = 0


@dataclass(frozen=True)
class View:
    storage: Storage
    index: Index
    bounds: tuple[Edge, ...] = ()
    lookups: tuple[Lookup, ...] = ()
    fill: float = 0.0  # the value of the padding

    @classmethod
    def new(cls, shape: Sequence[int], order: Sequence[int] | None = None, element: str = "") -> "View":
        return cls(Storage(math.prod(shape), element=element), Index.dense(shape, order))

    @classmethod
    def constant(cls, values: Array, order: Sequence[int] | None = None) -> "View":
        """Lays the values out in this `order` of their axes."""
        flat = np.asarray(values).transpose(order or range(values.ndim)).ravel()
        return cls(Storage.constant(flat), Index.dense(values.shape, order))

    @property
    def shape(self) -> Shape:
        return self.index.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.index.size

    @property
    def type(self) -> str:
        return self.storage.type

    @property
    def storages(self) -> list[Storage]:
        """Lists its tables, and then its own storage."""
        return [*(lookup.table for lookup in self.lookups), self.storage]

    @property
    def plain(self) -> bool:
        return not self.bounds and not self.lookups

    @property
    def whole(self) -> bool:
        """Says whether it shows each element of its storage exactly once."""
        return self.plain and self.index.fills(self.storage)

    def indexes(self) -> Iterator[Index]:
        yield self.index
        yield from (bound.coordinate for bound in self.bounds)
        yield from (lookup.entry for lookup in self.lookups)

    def moved(self, move: Callable[[Index], Index]) -> "View":
        return replace(
            self,
            index=move(self.index),
            bounds=tuple(bound._replace(coordinate=move(bound.coordinate)) for bound in self.bounds),
            lookups=tuple(lookup._replace(entry=move(lookup.entry)) for lookup in self.lookups),
        )

    def transpose(self, axes: Sequence[int]) -> "View":
        return self.moved(lambda index: index.transposed(axes))

    def split(self, shape: Shape) -> "View":
        return self.moved(lambda index: index.split(shape))

    def broadcast(self, shape: Shape) -> "View":
        return self.moved(lambda index: index.broadcast(shape))

    def walked(self, axis: int, start: int, *walks: tuple[int, int]) -> "View":
        return self.moved(lambda index: index.walked(axis, start, *walks))

    def padded(self, widths: Sequence[tuple[int, int]], fill: float) -> "View":
        """Takes (before, after) for each axis. It must have no lookups, and no padding of another value."""
        view = self
        for axis, (before, after) in enumerate(widths):
            if before or after:
                size, strides = self.shape[axis], tuple(int(other == axis) for other in range(self.ndim))
                view = view.walked(axis, -before, (before + size + after, 1))
                edge = Edge(Index(view.shape, strides, -before), size)
                view = replace(view, bounds=(*view.bounds, edge), fill=fill)
        return view

    def printed(self, name: Callable[[Storage], str]) -> str:
        """A view that goes through its storage in order is shown as the storage's name alone."""
        if self.whole and self.index == Index.dense(self.shape):
            return name(self.storage)
        parts = [self.index.printed()]
        for table, entry, stride, size in self.lookups:
            parts.append(f"plus {stride} * {name(table)}[{entry.printed()}]" + f" of {size}" * bool(size))
        parts += [f"{self.fill:g} unless 0 <= [{at.printed()}] < {size}" for at, size in self.bounds]
        return f"{name(self.storage)}[{'; '.join(parts)}]"

    def through(self, layout: Index, wanted: Index) -> "View | None":
        """Moves each of its indexes as `Index.through` does."""
        moved = {old: new for old in self.indexes() if (new := old.through(layout, wanted))}
        return self.moved(moved.__getitem__) if moved.keys() == set(self.indexes()) else None
