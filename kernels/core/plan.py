"""A plan: everything needed to run one configuration, as plain data."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

from tuner.kernels.text.preprocess import essential_text
from tuner.kernels.text.unroll import unrolled

ITEM_BYTES = {"float32": 4, "float16": 2, "bool": 1}
ITEM_BYTES |= {f"{sign}int{8 * size}": size for size in (1, 2, 4, 8) for sign in ("", "u")}

# The caller fills `input` and `given` buffers. `prepared` ones are written by the plan's `prepare` launches
# and kept, `temporary` ones dropped after them. `workspace` holds nothing from one run to the next.
Role = Literal["input", "output", "given", "temporary", "prepared", "workspace"]
Arguments = tuple[str | int, ...]


@dataclass(frozen=True)
class Program:
    """A program is complete OpenCL C. Ours have no comments.

    With `binary_edits`, the built program's binary is text. Wherever it holds the first string of a pair, the
    second takes its place, and the result is built again.
    """

    source: str
    options: str = ""
    binary_edits: tuple[tuple[str, str], ...] = ()

    @property
    def is_users(self) -> bool:
        """Says whether it holds a user's source, which starts at a `#line`."""
        return "\n#line " in self.source

    @property
    def compiled_source(self) -> str:
        """Returns what the compiler is given."""
        for_mesa = "\n#define MESA 1\n" in self.source and not self.is_users
        return unrolled(self.source) if for_mesa else self.source

    @cached_property
    def digest(self) -> str:
        """It is the same for two programs that differ only in what the preprocessor removes."""
        return _essential_digest(self)


@lru_cache(maxsize=128)  # most programs come again in the next plan
def _essential_digest(program: Program) -> str:
    return _text_digest(replace(program, source=essential_text(program.source)))


def _text_digest(program: Program) -> str:
    text = f"{program.options}\n{program.source}{program.binary_edits or ''}"
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class Buffer:
    name: str
    role: Role
    shape: tuple[int, ...]
    element: str  # a key of ITEM_BYTES
    image: bool = False  # a 2-D RGBA image, of shape (height, width, 4)

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * ITEM_BYTES[self.element]


@dataclass(frozen=True)
class Launch:
    """A launch is a range of work-groups. Ours are 1-D, and derive their own shape from the index.

    `args` are buffer names and ints, the buffer that the kernel writes first. A `stage` such as
    "gemm.sum" is part of the stage "gemm".
    """

    stage: str
    program: Program
    kernel: str
    args: Arguments
    groups: int
    local_size: int
    operations: int = 0  # multiplies plus adds that the result needs, padding left out
    first_group: int = 0
    unit: str = "f32"  # what does those operations: a key of the device's peak rates
    more_axes: tuple[tuple[int, int], ...] = ()  # `groups` and `local_size` of a second and a third dimension
    divisible: bool = True  # not if its work-groups are made to fill the device once
    follows: bool = True  # it needs the launches before it. If not, it may run beside the previous one.

    @property
    def sizes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Returns the global and the local size, as OpenCL takes them."""
        axes = ((self.groups, self.local_size), *self.more_axes)
        return tuple(groups * size for groups, size in axes), tuple(size for _, size in axes)

    def split(self, most_groups: int) -> Iterator["Launch"]:
        """Cuts the work-groups into several launches, each of `most_groups` or else a single one."""
        step = max(1, most_groups) if self.divisible else self.groups
        for start in range(0, self.groups, step):
            count = min(step, self.groups - start)
            share = self.operations * count // self.groups
            yield replace(self, groups=count, first_group=self.first_group + start, operations=share)


@dataclass(frozen=True)
class Plan:
    """`prepare` runs once, after the weights are loaded; `run` is one convolution. Both run in order."""

    buffers: tuple[Buffer, ...] = ()
    prepare: tuple[Launch, ...] = ()
    run: tuple[Launch, ...] = ()

    def __add__(self, other: "Plan") -> "Plan":
        return Plan(self.buffers + other.buffers, self.prepare + other.prepare, self.run + other.run)

    def buffer(self, name: str) -> Buffer:
        return next(buffer for buffer in self.buffers if buffer.name == name)

    def with_buffers(self, buffers: Mapping[str, Buffer], numbers: Mapping[str, int] | None = None) -> "Plan":
        """Puts these buffers, and these numbers, in the place of the arguments of those names."""
        args: dict[str | int, str | int] = {name: one.name for name, one in buffers.items()}
        args.update((numbers or {}).items())

        def renamed(launch: Launch) -> Launch:
            return replace(launch, args=tuple(args.get(arg, arg) for arg in launch.args))

        every = {**buffers, **{one.name: one for one in self.buffers if one.name not in buffers}}
        return Plan(
            tuple(dict.fromkeys(every.values())),
            *(tuple(map(renamed, own)) for own in (self.prepare, self.run)),
        )

    @property
    def programs(self) -> list[Program]:
        return list(dict.fromkeys(launch.program for launch in self.prepare + self.run))

    @property
    def preparing_only(self) -> list[Buffer]:
        """Returns the buffers that can be dropped once the weights are prepared."""
        used = {arg for launch in self.run for arg in launch.args}
        return [one for one in self.buffers if one.role in ("given", "temporary") and one.name not in used]

    @property
    def workspace_bytes(self) -> int:
        """Counts the scratch memory of one run, without the prepared weights."""
        return sum(buffer.size_bytes for buffer in self.buffers if buffer.role == "workspace")

    @property
    def operations(self) -> int:
        return sum(launch.operations for launch in self.run)

    @cached_property
    def digest(self) -> str:
        """Changes whenever the device would be asked to do anything else."""
        return self._digest(lambda program: program.digest)

    def has_digest(self, stored: str) -> bool:
        """Says whether a result with that hash is of this plan. The first release hashed all the text."""
        return stored == self._digest(_text_digest) or stored == self.digest

    def _digest(self, of_program: Callable[[Program], str]) -> str:
        launches = [
            (
                of_program(step.program),
                step.kernel,
                step.args,
                step.groups,
                step.local_size,
                step.first_group,
                *step.more_axes,
            )
            for step in self.prepare + self.run
        ]
        buffers = [(b.name, b.role, b.size_bytes, b.image) for b in self.buffers]
        return hashlib.sha256(repr((buffers, len(self.prepare), launches)).encode()).hexdigest()[:32]
