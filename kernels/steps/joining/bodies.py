"""A compiled kernel as a block of PTX that several work-groups can run side by side in a larger one.

The block takes these registers in the place of what the launch would have given it:

%item, %group  its work-item's and its work-group's number
%barrier       the barrier that this work-group has to itself
%memory        the address of its local memory
%argument0...  its arguments, as 64 bits each
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from tuner.kernels.core.tensor import round_up
from tuner.kernels.steps.joining.registers import has_roles, with_loans
from tuner.kernels.steps.joining.waiting import constant_reads, lines_before_wait

ALIGNMENT = 128  # of a block's local memory, in bytes

_LOCAL = re.compile(r"\.shared \.align (\d+) \.b8 (\S+)\[(\d+)\];")
# Whatever is left of these after the rewriting ties the kernel to a launch of its own.
_TIED = re.compile(
    r"%(n?tid|n?ctaid|envreg|warpid|n?cluster|dynamic_smem)|\.(param|local|const|func|shared )"
    r"|(?<!%)\b(call|exit|setmaxnreg|tex|suld|sust|barrier)\b|\bbar\.(?!warp\.sync|(sync|arrive) %barrier)"
)
# The warpgroups of wgmma.cl may use the first few barriers, and change their registers.
_OF_ROLES = re.compile(r"setmaxnreg.*|bar\.(sync|arrive) %r\d+, 256;")
# Without these, it does no harm if two work-items have the same number.
_TOGETHER = re.compile(r"\.(sync|shared)|\b(atom|red)\.")


class Body(NamedTuple):
    early: str  # may run before the earlier launches have ended
    late: str
    local_bytes: int

    @property
    def borrows(self) -> bool:
        """Says whether it takes the registers of the idle warpgroups."""
        return "setmaxnreg" in self.late

    @property
    def alone(self) -> bool:
        return self.borrows or "bar.arrive %r" in self.late


def body_of(ptx: str, kernel: str, items: int, constants: Collection[int]) -> Body | None:
    """Returns None if the kernel uses anything that is not known to survive this.

    `constants` are the numbers of its arguments that stay the same throughout a run.
    """
    ptx = re.sub(r"//.*", "", ptx)
    entry = re.search(
        rf"^\.entry {kernel}\(.*?^{{$(.*?)^}}\s*^\s*(?=\.entry|\.metadata_section|\Z)", ptx, re.M | re.S
    )
    if not entry or re.search(r"^\.(global|const|shared|extern)", ptx, re.M):
        return None
    if items % 32 and _TOGETHER.search(entry[1]):
        return None
    text, head, local_bytes = _LOCAL.sub("", entry[1]), "", 0
    for number, (alignment, name, size) in enumerate(_LOCAL.findall(entry[1])):
        if int(alignment) > ALIGNMENT:
            return None
        head += (
            f".reg .b32 %array{number}; add.u32 %array{number}, %memory, {local_bytes};\n"
            f".reg .b64 %wide_array{number}; cvt.u64.u32 %wide_array{number}, %array{number};\n"
        )
        text = re.sub(rf"(mov\.u64\s+%\w+, ){re.escape(name)};", rf"\1%wide_array{number};", text)
        text = re.sub(rf"{re.escape(name)}\b", f"%array{number}", text)
        local_bytes += round_up(int(size), ALIGNMENT)
    for old, new in (
        (rf"ld\.param\.[ub]64\s+(%\w+), \[{kernel}_param_(\d+)\]", r"mov.b64 \1, %argument\2"),
        (rf"ld\.param\.([us]32)\s+(%\w+), \[{kernel}_param_(\d+)\]", r"cvt.\1.s64 \2, %argument\3"),
        (r"%tid\.x", "%item"),
        (r"%ctaid\.x", "%group"),
        (r"%ntid\.x", str(items)),
        (r"%envreg[03]\b", "0"),  # the first work-group's number, and the global offset
        (rf"\bbar\.(sync|arrive)\s+0(, {items})?;", rf"bar.\1 %barrier, {items};"),
        ("is_joined, 0", "is_joined, 1"),
        (r"\bret;", "bra $ended;"),
    ):
        text = re.sub(old, new, text)
    if _TIED.search(_OF_ROLES.sub("", text) if has_roles(text) else text):
        return None
    if not (text := with_loans(text, items) or ""):
        return None
    if "cp.async.bulk" in text:  # those copies are not ordered with an earlier use of the same local memory
        head += "fence.proxy.async.shared::cta;\n"
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    fixed = {f"%argument{number}" for number in constants}
    harmless = constant_reads(lines, fixed, set(re.findall(r"%argument\d+", text)) - fixed)
    count, others = lines_before_wait(lines, harmless), set(range(len(lines))) - harmless
    for at in others:  # an earlier step of the same launch may have written what it reads
        lines[at] = lines[at].replace("ld.global.nc", "ld.global")
    ordering = ["fence.proxy.async;"] * any("cp.async.bulk" in lines[at] for at in others)
    early, late = ("\n".join(own) for own in (lines[:count], ordering + lines[count:]))
    return Body(f"{{\n{head}{early}", f"{late}\n}}", local_bytes)
