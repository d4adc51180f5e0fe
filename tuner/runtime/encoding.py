"""Plans as the bytes that `take_plan` in parts/reading.c reads."""

import itertools
import struct
from collections.abc import Mapping

from tuner.kernels.core.plan import Buffer, Plan, Program

_GIVEN = ("input", "output", "weights", "epilogue")
_ROLES = (*_GIVEN, "temporary", "prepared", "workspace")
_SIZE_BITS = 20  # of a local size. The bits above count the further dimensions, whose sizes follow.
_IMAGES = {"float32": 1, "float16": 2}


def u32(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)


def u64(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}Q", *values)


def text(*values: str) -> bytes:
    """Replaces any zero inside a value, which C would take for its end."""
    clean = (value.replace("\0", "\N{REPLACEMENT CHARACTER}") for value in values)
    encoded = "\0".join(clean).encode(errors="replace")
    return u32(len(encoded)) + encoded + b"\0"


def program_bytes(program: Program) -> bytes:
    """Any edits of its binary follow the source within that text, each string ended by a zero."""
    edits = (one for edit in program.binary_edits for one in edit)
    return text(program.digest[:40]) + text(program.options) + text(program.compiled_source, *edits)


def plan_bytes(plan: Plan, shared: Mapping[Program, int] | None = None) -> bytes:
    """A model's plan holds no programs, but their numbers among those that a bundle's models share."""
    programs, launches = [] if shared else plan.programs, plan.prepare + plan.run
    program_numbers = shared or {program: number for number, program in enumerate(programs)}
    numbers = {buffer.name: number for number, buffer in enumerate(plan.buffers)}
    parts = [u32(len(programs), len(plan.buffers), len(launches), len(plan.prepare))]
    parts += [*map(program_bytes, programs), *map(buffer_bytes, plan.buffers)]
    for launch in launches:
        parts += [text(launch.kernel), u32(program_numbers[launch.program])]
        first = launch.first_group, launch.groups, launch.local_size | len(launch.more_axes) << _SIZE_BITS
        parts += [u32(*first, *itertools.chain(*launch.more_axes), len(launch.args))]
        parts += [
            u32(1, numbers[arg]) if isinstance(arg, str) else u32(0, arg % 2**32) for arg in launch.args
        ]
    return b"".join(parts)


def buffer_bytes(buffer: Buffer) -> bytes:
    given = buffer.name if buffer.name in _GIVEN else "weights"  # as are all of a model's
    role = _ROLES.index(given if buffer.role == "given" else buffer.role)
    image = (_IMAGES[buffer.element], buffer.shape[1], buffer.shape[0]) if buffer.image else (0, 0, 0)
    return text(buffer.name) + u32(role, *image) + u64(buffer.size_bytes)
