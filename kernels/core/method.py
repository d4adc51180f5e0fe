"""What a convolution method is made of."""

from collections.abc import Callable
from dataclasses import dataclass

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.plan import Arguments, Launch, Plan
from tuner.kernels.core.source import Defines, program
from tuner.kernels.core.space import Bound, Params, Space
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors, ceil_div


@dataclass(frozen=True)
class Requirement:
    """One stage demands this of a layer. It is data, so that exported code can make the same test.

    The layer's values of `columns` (names from `Layer.to_columns`, and `span_h`, `span_w`), as a tuple,
    must be among `allowed`, must not be among `refused`, and must each be at most `at_most`.
    """

    stage: str
    reason: str
    columns: tuple[str, ...]
    allowed: tuple[tuple[int | str, ...], ...] = ()
    refused: tuple[tuple[int | str, ...], ...] = ()
    at_most: int | None = None

    def values(self, layer: Layer) -> tuple[int | str, ...]:
        known = layer.to_columns() | dict(zip(("span_h", "span_w"), layer.span, strict=True))
        return tuple(known[column] for column in self.columns)

    def holds(self, layer: Layer) -> bool:
        values = self.values(layer)
        if self.at_most is not None and max(map(int, values)) > self.at_most:
            return False
        return values not in self.refused and (not self.allowed or values in self.allowed)


@dataclass(frozen=True, eq=False)
class Method:
    """`space` and `plan` are called only for layers that meet the requirements. Neither calls OpenCL."""

    name: str
    space: Callable[[LayerTensors, Target], Space]
    plan: Callable[[LayerTensors, Params, Target], Plan]
    requirements: tuple[Requirement, ...] = ()
    accepts: Callable[[Layer], bool] = bool  # a user's own test of a layer, which no export can repeat
    file: str = ""  # that defines a user's method


def work_group_bound(items: int, target: Target) -> Bound:
    return Bound("work-group size", items, largest_work_group(target))


def largest_work_group(target: Target) -> int:
    return min(target.max_work_group_size, target.max_work_item_sizes[0], 1024)


def untuned_launch(
    stage: str, kernel: str, args: Arguments, count: int, target: Target, defines: Defines, *files: str
) -> Launch:
    """Launches `count` work-items of a kernel that has no parameters, such as one that prepares weights."""
    items = min(64, largest_work_group(target))
    code = program(target, {**defines, "ITEMS": items}, *files)
    return Launch(stage, code, kernel, args, ceil_div(count, items), items)


def local_memory_bound(size_bytes: int, target: Target) -> Bound:
    """Drivers keep a few bytes of local memory for themselves."""
    return Bound("bytes of local memory", size_bytes, target.local_memory_bytes - 64)


def register_bound(items: int, values: int) -> Bound:
    """The largest register files hold 64K words, and a work-item needs about 24 beside its values."""
    return Bound("registers of a work-group", items * (values + 24), 65536)
