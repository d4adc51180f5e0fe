"""A compiled kernel as a block of PTX that several work-groups can run side by side in a larger one.

The block takes these registers in the place of what the launch would have given it:

%item, %group  its work-item's and its work-group's number
%barrier       the barrier that this work-group has to itself
%memory        the address of its local memory
%argument0...  its arguments, as 64 bits each
"""

import re
from typing import NamedTuple

from tuner.kernels.core.tensor import round_up

ALIGNMENT = 128  # of a block's local memory, in bytes

_LOCAL = re.compile(r"\.shared \.align (\d+) \.b8 (\S+)\[(\d+)\];")
# Whatever is left of these after the rewriting ties the kernel to a launch of its own.
_TIED = re.compile(
    r"%(n?tid|n?ctaid|envreg|warpid|n?cluster|dynamic_smem)|\.(param|local|const|func|shared )"
    r"|(?<!%)\b(call|exit|setmaxnreg|tex|suld|sust|barrier)\b|\bbar\.(?!warp\.sync|sync %barrier)"
)


class Body(NamedTuple):
    text: str
    local_bytes: int


def body_of(ptx: str, kernel: str, items: int) -> Body | None:
    """Returns None if the kernel uses anything that is not known to survive this."""
    ptx = re.sub(r"//.*", "", ptx)
    entry = re.search(
        rf"^\.entry {kernel}\(.*?^{{$(.*?)^}}\s*^\s*(?=\.entry|\.metadata_section|\Z)", ptx, re.M | re.S
    )
    if not entry or items % 32 or re.search(r"^\.(global|const|shared|extern)", ptx, re.M):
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
        (r"\bbar\.sync\s+0;", f"bar.sync %barrier, {items};"),
        (r"\bret;", "bra $ended;"),
        (r"ld\.global\.nc", "ld.global"),  # an earlier step of the same launch may have written it
    ):
        text = re.sub(old, new, text)
    if "cp.async.bulk" in text:  # those copies are not ordered with earlier steps' stores unless it is asked
        head += "fence.proxy.async;\n"
    lines = "".join(f"{line.strip()}\n" for line in text.splitlines() if line.strip())
    return None if _TIED.search(text) else Body(f"{{\n{head}{lines}}}\n", local_bytes)
