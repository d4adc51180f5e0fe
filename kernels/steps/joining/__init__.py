"""Runs many short launches as one on a Hopper GPU, where queueing one takes longer than running it.

The kernels are not compiled again: their PTX becomes blocks of one kernel, which has a large work-group on
each compute unit. These draw tickets from a counter. A ticket stands for a few work-groups of one launch, and
waits until a second counter says that all tickets of the earlier launches have ended. Those were drawn before
it, by work-groups that are running, so nothing is assumed of the order in which work-groups start.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tuner.kernels.core.plan import Buffer, Launch, Plan, Program
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.steps.joining.bodies import ALIGNMENT, Body, body_of

COUNTERS = Buffer("tickets", "prepared", (64,), "int32")  # two words, in different lines of the cache

_ITEMS = 512  # which leaves 128 registers to each
_LOCAL_BYTES = 226 << 10
_BARRIERS = 15  # besides that of the whole work-group
_MOST_WAVES = 2  # of tickets over the compute units. More work-groups run better in a launch of their own.
_MOST_OPERATIONS = 3e9  # of a launch, which then takes about as long as queueing it
_LEAST_LAUNCHES, _MOST_LAUNCHES = 3, 128  # in one. Arguments may take 4 KB.
_MOST_BUFFERS = 500
_FETCHED_BYTES = range(256, 1 << 18)  # of the next launch's weights, that one ticket brings into the cache
_PLACE = "// the joined launches"
_CLEARING = Program("__kernel void clear_tickets(__global int *words) { words[get_global_id(0)] = 0; }\n")


class _Part(NamedTuple):
    launch: Launch
    body: Body
    side_by_side: int  # the work-groups of one ticket

    @property
    def tickets(self) -> int:
        return ceil_div(self.launch.groups, self.side_by_side)


def can_join(target: Target) -> bool:
    return target.kind == "gpu" and "wgmma" in target.features


def joined(plan: Plan, target: Target, ptx_of: Callable[[Program], str]) -> Plan | None:
    """Returns what is to run in the place of the plan's launches, and what else that needs."""
    bodies: dict[object, Body | None] = {}

    def part(launch: Launch) -> _Part | None:
        if launch.operations > _MOST_OPERATIONS or launch.first_group or launch.more_axes:
            return None
        if (key := (launch.program, launch.kernel)) not in bodies:
            bodies[key] = body_of(ptx_of(launch.program), launch.kernel, launch.local_size)
        if not (body := bodies[key]):
            return None
        room = min(_ITEMS // launch.local_size, _LOCAL_BYTES // max(body.local_bytes, 1), _BARRIERS)
        if launch.groups > _MOST_WAVES * room * target.compute_units:
            return None
        waves = ceil_div(launch.groups, room * target.compute_units)
        return _Part(launch, body, ceil_div(launch.groups, waves * target.compute_units))

    run: list[Launch] = []
    for joins, own in itertools.groupby(
        zip(plan.run, map(part, plan.run), strict=True), lambda one: bool(one[1])
    ):
        launches, parts = zip(*own, strict=True)
        run += _as_few(parts, plan, target) if joins and len(parts) >= _LEAST_LAUNCHES else launches
    clearing = Launch("tickets", _CLEARING, "clear_tickets", (COUNTERS.name,), 1, COUNTERS.shape[0])
    return Plan((COUNTERS,), (clearing,), tuple(run)) if len(run) < len(plan.run) else None


def _as_few(parts: Sequence[_Part], plan: Plan, target: Target) -> list[Launch]:
    names = list(dict.fromkeys(arg for one in parts for arg in one.launch.args if isinstance(arg, str)))
    if len(parts) > _MOST_LAUNCHES or len(names) > _MOST_BUFFERS:
        half = len(parts) // 2
        return _as_few(parts[:half], plan, target) + _as_few(parts[half:], plan, target)
    declared = "".join(f", __global char *buffer{number}" for number in range(len(names)))
    source = (
        f"__kernel __attribute__((reqd_work_group_size({_ITEMS}, 1, 1)))\n"
        f'void joined(__global int *tickets{declared}) {{ asm volatile("{_PLACE}"); }}\n'
    )
    weights = {one.name: one.size_bytes for one in plan.buffers if one.role == "prepared"}
    text = "\n".join(["", *_lines(parts, names, target.compute_units, weights)])
    edits = ((".target sm_90", ".target sm_90a"), (".reqntid", ".minnctapersm 1 .reqntid"), (_PLACE, text))
    program, operations = Program(source, "-cl-std=CL1.2", edits), sum(one.launch.operations for one in parts)
    args = (COUNTERS.name, *names)
    return [
        Launch("joined", program, "joined", args, target.compute_units, _ITEMS, operations, divisible=False)
    ]


def _lines(
    parts: Sequence[_Part], names: Sequence[str], groups: int, weights: dict[str, int]
) -> Iterator[str]:
    """Both counters come back to zero by themselves, since each work-group draws one ticket too many.

    A work-group draws its next ticket as it starts on one. By then all of that launch's first wave are drawn.
    """
    ends = list(itertools.accumulate(one.tickets for one in parts))
    kinds = {(one.body, one.side_by_side, one.launch.groups): one for one in parts}
    local_bytes = max(ALIGNMENT, *(one.body.local_bytes * one.side_by_side for one in parts))
    draw = f"@%leads atom.relaxed.gpu.global.inc.u32 %next, [%counters], {ends[-1] + groups - 1};"
    yield f"""{{
.shared .align {ALIGNMENT} .b8 all_memory[{local_bytes}];
.shared .align 4 .b32 drawn;
.reg .pred %leads, %test;
.reg .b32 %thread, %warp, %ticket, %next, %part, %kind, %first, %done;
.reg .b32 %side, %item, %group, %barrier, %memory;
.reg .b64 %counters, %ahead, %argument<{max(len(one.launch.args) for one in parts)}>;
$parts: .branchtargets {", ".join(f"$part{number}" for number in range(len(parts)))};
$kinds: .branchtargets {", ".join(f"$kind{number}" for number in range(len(kinds)))};
ld.param.u64 %counters, [joined_param_0];
mov.u32 %thread, %tid.x;
setp.eq.u32 %leads, %thread, 0;
mov.u32 %part, 0;
{draw}
@%leads st.shared.u32 [drawn], %next;
barrier.sync 0;
$again:
ld.shared.u32 %ticket, [drawn];
brx.idx.uni %part, $parts;"""
    for number, (one, end) in enumerate(zip(parts, ends, strict=True)):
        yield f"$part{number}:\nsetp.ge.u32 %test, %ticket, {end};\n@%test bra.uni $part{number + 1};"
        kind = list(kinds).index((one.body, one.side_by_side, one.launch.groups))
        yield f"mov.u32 %part, {number};\nmov.u32 %kind, {kind};\nmov.u32 %first, {end - one.tickets};"
        for at, arg in enumerate(one.launch.args):
            own = f"[joined_param_{1 + names.index(arg)}]" if isinstance(arg, str) else arg
            yield f"{'ld.param.u64' if isinstance(arg, str) else 'mov.s64'} %argument{at}, {own};"
        for arg in (arg for later in parts[number + 1 : number + 2] for arg in later.launch.args):
            if (share := weights.get(str(arg), 0) // one.tickets // 16 * 16) in _FETCHED_BYTES:
                yield f"""ld.param.u64 %ahead, [joined_param_{1 + names.index(str(arg))}];
sub.u32 %done, %ticket, %first;
mad.wide.u32 %ahead, %done, {share}, %ahead;
@%leads cp.async.bulk.prefetch.L2.global [%ahead], {share};"""
        yield "bra.uni $wait;"
    yield f"""$wait:
@!%leads bra $start;
$look:
ld.acquire.gpu.global.u32 %done, [%counters+128];
setp.lt.u32 %test, %done, %first;
@%test bra $look;
$start:
bar.warp.sync 0xffffffff;
barrier.sync 0;
{draw}
mov.u32 %thread, %tid.x;
shr.u32 %warp, %thread, 5;
shfl.sync.idx.b32 %warp, %warp, 0, 31, 0xffffffff;
sub.u32 %ticket, %ticket, %first;
brx.idx.uni %kind, $kinds;"""
    for number, one in enumerate(kinds.values()):
        yield f"$kind{number}:"
        yield from _placed(one)
        yield one.body.text
    yield f"""$ended:
cp.async.wait_all;
@%leads st.shared.u32 [drawn], %next;
bar.warp.sync 0xffffffff;
barrier.sync 0;
@%leads red.release.gpu.global.inc.u32 [%counters+128], {ends[-1] - 1};
bra.uni $again;
$part{len(parts)}:
}}"""


def _placed(part: _Part) -> Iterator[str]:
    """Gives the body its registers, or sends a work-item that has no work to the end."""
    items, count = part.launch.local_size, part.side_by_side
    yield f"setp.ge.u32 %test, %warp, {count * items // 32};\n@%test bra.uni $ended;"
    yield f"div.u32 %side, %warp, {items // 32};" if count > 1 else "mov.u32 %side, 0;"
    yield f"""mad.lo.u32 %group, %ticket, {count}, %side;
setp.ge.u32 %test, %group, {part.launch.groups};
@%test bra.uni $ended;
mad.lo.s32 %item, %side, -{items}, %thread;
add.u32 %barrier, %side, 1;
mov.u32 %memory, all_memory;
mad.lo.u32 %memory, %side, {part.body.local_bytes}, %memory;"""
