"""The PTX of a joined launch, in which work-groups draw tickets and run the kernel that each stands for.

The last warp keeps both counters, since it is the least likely to have other work. They come back to zero by
themselves, since each work-group draws one ticket too many.

Local memory holds the `state`: the ticket, how many are known to have ended, and zeros. In registers, one
kernel that spills would make all the others spill these too. That is also why each kernel adds one of the
zeros to a work-item's number, which makes that a register of its own.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tuner.kernels.core.plan import Launch
from tuner.kernels.core.tensor import ceil_div
from tuner.kernels.steps.joining.bodies import ALIGNMENT, Body
from tuner.kernels.steps.joining.registers import WHILE_IDLE

ITEMS = 512  # which leaves 128 registers to each
_FETCHED_BYTES = range(256, 1 << 18)  # of the next launch's weights, that one ticket brings into the cache


class Part(NamedTuple):
    launch: Launch
    body: Body
    side_by_side: int  # the work-groups of one ticket

    @property
    def tickets(self) -> int:
        return ceil_div(self.launch.groups, self.side_by_side)

    @property
    def warps(self) -> int:
        """Counts those that have work."""
        return self.side_by_side * ceil_div(self.launch.local_size, 32)

    @property
    def kind(self) -> object:
        """Parts of one kind share their code."""
        return self.body, self.side_by_side, self.launch.groups


def joined_ptx(parts: Sequence[Part], names: Sequence[str], groups: int, weights: Mapping[str, int]) -> str:
    """`names` are the kernel's arguments after the counters, and `weights` has the sizes of some of them."""
    firsts = list(itertools.accumulate((one.tickets for one in parts), initial=0))
    tickets, kinds = firsts[-1], {one.kind: one for one in parts}
    local_bytes = max(ALIGNMENT, *(one.body.local_bytes * one.side_by_side for one in parts))
    draw = f"@%leads atom.relaxed.gpu.global.inc.u32 %next, [%counters], {tickets + groups - 1};"
    lines, needed = list(_bisecting(firsts, 0, len(parts))), 0
    for number, one in enumerate(parts):
        needed = firsts[number] if one.launch.follows else needed
        lines += [
            f"$part{number}:",
            f"sub.u32 %ticket, %ticket, {firsts[number]};",
            f"mov.u32 %needed, {needed};",
        ]
        lines += _arguments(one, parts[number + 1 : number + 2], names, weights)
        lines.append(f"bra.uni $kind{list(kinds).index(one.kind)};")
    for number, one in enumerate(kinds.values()):
        keeping = draw if one.warps == ITEMS // 32 else ""
        lines += [f"$kind{number}:", *_placed(one), _around_wait(one.body.early, one.body.late, keeping)]
    if any(one.body.borrows for one in parts):
        lines += ["$lending:", _around_wait("", WHILE_IDLE, draw)]
    blocks = "\n".join([*lines, "$idle:", _around_wait("", "", draw)])
    return f"""
{{
.shared .align {ALIGNMENT} .b8 all_memory[{local_bytes}];
.shared .align 16 .b32 state[4];
.reg .pred %leads, %test;
.reg .b32 %thread, %warp, %ticket, %next, %needed, %known, %done;
.reg .b32 %side, %item, %group, %barrier, %memory;
.reg .b64 %counters, %ahead, %argument<{max(len(one.launch.args) for one in parts)}>;
ld.param.u64 %counters, [joined_param_0];
mov.u32 %thread, %tid.x;
setp.eq.u32 %leads, %thread, {ITEMS - 32};
{draw}
@%leads st.shared.v4.u32 [state], {{%next, 0, 0, 0}};
barrier.sync 0;
$again:
ld.shared.v2.u32 {{%ticket, %known}}, [state];
mov.u32 %thread, %tid.x;
shr.u32 %warp, %thread, 5;
shfl.sync.idx.b32 %warp, %warp, 0, 31, 0xffffffff;
shfl.sync.idx.b32 %ticket, %ticket, 0, 31, 0xffffffff;
setp.ge.u32 %test, %ticket, {tickets};
@%test bra.uni $last;
{blocks}
$closing:
cp.async.wait_all;
bar.warp.sync 0xffffffff;
barrier.sync 0;
@%leads red.release.gpu.global.inc.u32 [%counters+128], {tickets - 1};
bra.uni $again;
$last:
}}"""


def _around_wait(early: str, late: str, draw: str) -> str:
    """A block that the last warp may run is given the `draw`, and keeps the counters.

    It draws when its wait ends, since all of that launch's first wave have been drawn by then.
    """
    if not draw:
        return f"{{\n{early}\nbar.warp.sync 0xffffffff;\nbarrier.sync 0;\n{late}\n$ended:\nbra $closing;\n}}"
    return f"""{{
{early}
setp.eq.u32 %test, %warp, {ITEMS // 32 - 1};
setp.ne.and.u32 %test, %needed, %known, %test;
@!%test bra.uni $seen;
$look:
ld.acquire.gpu.global.u32 %done, [%counters+128];
setp.lt.u32 %test, %done, %needed;
@%test bra $look;
$seen:
bar.warp.sync 0xffffffff;
barrier.sync 0;
@%leads st.shared.u32 [state+4], %needed;
mov.u32 %next, 0;
{draw}
{late}
$ended:
@%leads st.shared.u32 [state], %next;
bra $closing;
}}"""


def _bisecting(firsts: Sequence[int], low: int, high: int) -> Iterator[str]:
    """Jumps to the ticket's part, which is in this range. With a table of jumps, registers would spill."""
    if (middle := (low + high) // 2) == low:
        yield f"bra.uni $part{low};"
        return
    yield f"setp.ge.u32 %test, %ticket, {firsts[middle]};\n@%test bra.uni $from{middle};"
    yield from _bisecting(firsts, low, middle)
    yield f"$from{middle}:"
    yield from _bisecting(firsts, middle, high)


def _arguments(
    part: Part, later: Sequence[Part], names: Sequence[str], weights: Mapping[str, int]
) -> Iterator[str]:
    """Loads them, and starts to fetch the ticket's share of the `later` weights."""
    for at, arg in enumerate(part.launch.args):
        own = f"[joined_param_{1 + names.index(arg)}]" if isinstance(arg, str) else arg
        yield f"{'ld.param.u64' if isinstance(arg, str) else 'mov.s64'} %argument{at}, {own};"
    for arg in (str(arg) for one in later for arg in one.launch.args):
        if (share := weights.get(arg, 0) // part.tickets // 16 * 16) in _FETCHED_BYTES:
            yield f"""ld.param.u64 %ahead, [joined_param_{1 + names.index(arg)}];
mad.wide.u32 %ahead, %ticket, {share}, %ahead;
@%leads cp.async.bulk.prefetch.L2.global [%ahead], {share};"""


def _placed(part: Part) -> Iterator[str]:
    """Gives the body its registers. Lanes that only fill a warp up repeat the last work-item."""
    items, count = part.launch.local_size, part.side_by_side
    warps, idle = ceil_div(items, 32), "$lending" if part.body.borrows else "$idle"
    yield f"setp.ge.u32 %test, %warp, {part.warps};\n@%test bra.uni {idle};"
    # This divides by `warps`, for which the assembler would write a slow general division.
    yield f"mul.lo.u32 %side, %warp, {ceil_div(256, warps) * (count > 1)};\nshr.u32 %side, %side, 8;"
    yield f"""mad.lo.u32 %group, %ticket, {count}, %side;
setp.ge.u32 %test, %group, {part.launch.groups};
@%test bra.uni {idle};
ld.volatile.shared.u32 %item, [state+12];
add.u32 %item, %item, %thread;
mad.lo.s32 %item, %side, -{32 * warps}, %item;
sub.u32 %barrier, 15, %side;
mov.u32 %memory, all_memory;
mad.lo.u32 %memory, %side, {part.body.local_bytes}, %memory;"""
    if items % 32:
        yield f"min.u32 %item, %item, {items - 1};"
