"""A wide tile of `wgmma` needs more registers than a joined launch gives to a work-item.

So while it runs, the warpgroup that loads and those that are idle lend some to the ones that sum.
"""

import re

_OWN = 128  # a work-item's registers, at all other times
_KEPT = 56  # by a lender
_BORROWED = {1: 232, 2: 200, 3: 152}  # by the count of warpgroups that sum
_FOR_FORMULA = 24  # beside what the tile needs
_TOO_WIDE = re.compile(
    r"\.m64n2\d\d"
)  # the assembler holds any one instruction to a work-item's own registers
_MARK = re.compile(r"/\* (loads|has loaded|sums|has summed) with (\d+) \*/")


def _change(direction: str, count: int) -> str:
    return f"setmaxnreg.{direction}.sync.aligned.u32 {count};"


def _restore(direction: str) -> str:
    """The barrier keeps a lender from taking its registers back before they have been borrowed."""
    return f"bar.warp.sync 0xffffffff;\nbarrier.sync 0;\n{_change(direction, _OWN)}\nbra.uni $ended;"


WHILE_IDLE = f"{_change('dec', _KEPT)}\n{_restore('inc')}"


def has_roles(text: str) -> bool:
    return bool(_MARK.search(text))


def with_loans(text: str, items: int) -> str | None:
    """Puts any loans at the marks that wgmma.cl leaves. Returns None if they would not be enough."""
    if not (mark := _MARK.search(text)):
        return text
    needed, most = int(mark[2]) + _FOR_FORMULA, _BORROWED.get(items // 128 - 1, 0)
    if needed > most or _TOO_WIDE.search(text):
        return None
    loans = {
        "loads": _change("dec", _KEPT),
        "has loaded": _restore("inc"),
        "sums": _change("inc", most),
        "has summed": _restore("dec"),
    }
    text = _ending_each_step(re.sub(r"setmaxnreg.*", "", text))
    return _MARK.sub(lambda found: loans[found[1]] * (needed > _OWN), text)


def _ending_each_step(text: str) -> str:
    """A product that ran on into the loop's next round would keep its registers from all other kernels."""
    return "wait_group.sync.aligned 0;".join(text.rsplit("wait_group.sync.aligned 1;", 1))
