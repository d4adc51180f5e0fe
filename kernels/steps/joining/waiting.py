"""Finds how far a kernel's PTX can run before the launches ahead of it have ended.

Until then it may work out addresses and fetch its weights, but may not touch a buffer that a run changes.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

_POINTER = re.compile(r"%(?:rd|argument)\d+")  # these registers have 64 bits
_ACCESS = re.compile(r"\.global|(?<![%.])\b(ld|st|atom|red)\b(?!\S*\.shared)")
_READ = re.compile(r"\b(ld\.global|cp\.async\.(ca|cg|bulk)\.shared)")
_JUMP = re.compile(r"\bbra(?:\.uni)?\s+(\$\w+)")


def constant_reads(lines: Sequence[str], constants: Collection[str], others: Collection[str]) -> set[int]:
    """Numbers the reads whose address comes from one of the `constants`, and from none of the `others`."""
    feeds = defaultdict[str, set[str]](set)
    for named in (_POINTER.findall(line) for line in lines if "[" not in line):
        for operand in named[1:]:
            feeds[operand].add(named[0])

    def reached(starts: Collection[str]) -> set[str]:
        found, latest = set(starts), set(starts)
        while latest := {fed for one in latest for fed in feeds[one]} - found:
            found |= latest
        return found

    sure = reached(constants) - reached(others)
    addresses = ((at, _POINTER.findall(line.partition("[")[2])) for at, line in enumerate(lines))
    return {at for at, named in addresses if named and sure.issuperset(named) and _READ.search(lines[at])}


def lines_before_wait(lines: Sequence[str], harmless: Collection[int]) -> int:
    """Counts the most lines whose accesses are all `harmless`, and past which no jump leads either way."""
    count = next((at for at, line in enumerate(lines) if _ACCESS.search(line) and at not in harmless), 0)
    jumps = list(_jumps(lines))
    while passing := [first for first, last in jumps if first < count <= last]:
        count = min(passing)
    return count


def _jumps(lines: Sequence[str]) -> Iterator[list[int]]:
    """Yields the numbers of the two lines that each connects, the lower first."""
    labels = {line.rstrip(":"): at for at, line in enumerate(lines) if line.startswith("$")}
    for at, line in enumerate(lines):
        yield from (sorted((at, labels.get(label, len(lines)))) for label in _JUMP.findall(line))
