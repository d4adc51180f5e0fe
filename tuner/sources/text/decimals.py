"""Numbers with fractions, whose points and commas mean different things in different countries."""

import re
from collections.abc import Iterable

from tuner.errors import InputError


def _notation(decimal: str, thousands: str) -> re.Pattern[str]:
    """Groups of two digits are how India writes large numbers."""
    group = rf"[{thousands}'\N{{RIGHT SINGLE QUOTATION MARK}} ]"
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{2,3}}){{0,5}}{group}\d{{3}}(?:[{decimal}]\d*)?"
    return re.compile(rf"\+?(?:{grouped}|(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?)")


_NOTATIONS = {".": _notation(".", ","), ",": _notation(",", ".")}  # by decimal mark


def decimal_mark(cells: Iterable[str], *, comma_separated: bool) -> str | None:
    """Finds the mark that a column shows. `812,5` and `1.640.000` show a comma, and `1.640` nothing.

    Where none does, a comma-separated file has the decimal point that programs write, unless its numbers
    hold commas.
    """
    shown, has_commas = set[str](), False
    for cell in cells:
        has_commas |= "," in cell
        if len(readings := _readings(cell)) == 1:
            shown.update(readings)
    if not shown and comma_separated and not has_commas:
        return "."
    return shown.pop() if len(shown) == 1 else None


def plain_number(column: str, cell: str, mark: str | None) -> str:
    """`cell` as `float` takes it, or unchanged if it is no number."""
    readings = _readings(cell)
    if mark in readings:
        return readings[mark]
    if len(set(readings.values())) > 1:
        fraction, whole = sorted(readings.values(), key=float)
        raise InputError(
            f"{column} is {cell!r}, which could be {float(fraction):g} or {whole}, and the other rows "
            f"do not settle which; write {whole}, or add a fourth decimal as in {cell}0"
        )
    return next(iter(readings.values()), cell)


def _readings(cell: str) -> dict[str, str]:
    return {
        mark: re.sub(rf"[^-+\deE{mark}]", "", cell).replace(mark, ".")
        for mark, notation in _NOTATIONS.items()
        if notation.fullmatch(cell)
    }
