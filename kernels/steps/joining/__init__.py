"""Runs many short launches as one on a Hopper GPU, where queueing one takes longer than running it.

The kernels are not compiled again: their PTX becomes blocks of one kernel, which has a large work-group on
each compute unit. These draw tickets from a counter. A ticket stands for a few work-groups of one launch, and
waits until a second counter says that all tickets of the earlier launches have ended. Those were drawn before
it, by work-groups that are running, so nothing is assumed of the order in which work-groups start.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import lru_cache

from tuner.kernels.core.plan import Buffer, Launch, Plan, Program
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div, round_up
from tuner.kernels.steps.joining.bodies import body_of
from tuner.kernels.steps.joining.tickets import ITEMS, Part, joined_ptx

COUNTERS = Buffer("tickets", "prepared", (64,), "int32")  # two words, in different lines of the cache

_LOCAL_BYTES = 226 << 10
_BARRIERS = 15  # besides that of the whole work-group
_MOST_WAVES = 4  # of tickets over the compute units. More work-groups run better in a launch of their own.
MOST_OPERATIONS = 3e9  # of a short launch, which takes about as long as queueing it
_MOST_OF_WGMMA = (
    6e10  # operations. Its work-groups have a compute unit each in any case, so joining costs nothing.
)
_LEAST_LAUNCHES, _MOST_LAUNCHES = 3, 128  # in one. Arguments may take 4 KB.
_MOST_BUFFERS = 500
_PLACE = "// the joined launches"
_CLEARING = Program("__kernel void clear_tickets(__global int *words) { words[get_global_id(0)] = 0; }\n")

_body_of = lru_cache(maxsize=256)(body_of)  # a model's steps repeat, and so do those of its rival plans


def can_join(target: Target) -> bool:
    return target.kind == "gpu" and "wgmma" in target.features


def room_for(items: int, local_bytes: int) -> int:
    """Counts the work-groups of this size that one ticket can hold."""
    return min(ITEMS // round_up(items, 32), _LOCAL_BYTES // max(local_bytes, 1), _BARRIERS)


def joined(plan: Plan, target: Target, ptx_of: Callable[[Program], str]) -> Plan | None:
    """Returns what is to run in the place of the plan's launches, and what else that needs."""
    fixed = {one.name for one in plan.buffers if one.role in ("given", "prepared")}

    def part(launch: Launch) -> Part | None:
        most = _MOST_OF_WGMMA if launch.kernel == "gemm_wgmma" else MOST_OPERATIONS
        if launch.operations > most or launch.first_group or launch.more_axes:
            return None
        constants = tuple(at for at, arg in enumerate(launch.args) if isinstance(arg, int) or arg in fixed)
        if not (body := _body_of(ptx_of(launch.program), launch.kernel, launch.local_size, constants)):
            return None
        room = 1 if body.alone else room_for(launch.local_size, body.local_bytes)
        if launch.groups > _MOST_WAVES * room * target.compute_units:
            return None
        waves = ceil_div(launch.groups, room * target.compute_units)
        return Part(launch, body, ceil_div(launch.groups, waves * target.compute_units))

    run: list[Launch] = []
    for joins, own in itertools.groupby(
        zip(plan.run, map(part, plan.run), strict=True), lambda one: bool(one[1])
    ):
        launches, parts = zip(*own, strict=True)
        run += _as_few(parts, plan, target) if joins and len(parts) >= _LEAST_LAUNCHES else launches
    clearing = Launch("tickets", _CLEARING, "clear_tickets", (COUNTERS.name,), 1, COUNTERS.shape[0])
    return Plan((COUNTERS,), (clearing,), tuple(run)) if len(run) < len(plan.run) else None


def _as_few(parts: Sequence[Part], plan: Plan, target: Target) -> list[Launch]:
    names = list(dict.fromkeys(arg for one in parts for arg in one.launch.args if isinstance(arg, str)))
    if len(parts) > _MOST_LAUNCHES or len(names) > _MOST_BUFFERS:
        half = len(parts) // 2
        return _as_few(parts[:half], plan, target) + _as_few(parts[half:], plan, target)
    declared = "".join(f", __global char *buffer{number}" for number in range(len(names)))
    source = (
        f"__kernel __attribute__((reqd_work_group_size({ITEMS}, 1, 1)))\n"
        f'void joined(__global int *tickets{declared}) {{ asm volatile("{_PLACE}"); }}\n'
    )
    weights = {one.name: one.size_bytes for one in plan.buffers if one.role == "prepared"}
    text = joined_ptx(parts, names, target.compute_units, weights)
    edits = ((".target sm_90", ".target sm_90a"), (".reqntid", ".minnctapersm 1 .reqntid"), (_PLACE, text))
    program, operations = Program(source, "-cl-std=CL1.2", edits), sum(one.launch.operations for one in parts)
    args = (COUNTERS.name, *names)
    return [
        Launch("joined", program, "joined", args, target.compute_units, ITEMS, operations, divisible=False)
    ]
