"""Numbers as short text, and blocks of a report laid out for a terminal or as Markdown."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, chop_cells

from tuner.escape import markdown_text, terminal_text

WIDTH = 100
_GAP = "  "


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Grid:
    """`align` has `<` or `>` for each column. Where room is short, the widest `<` column wraps."""

    titles: Sequence[str]
    align: str
    rows: Sequence[Sequence[str]]


Block = Heading | Grid | str  # a string is a paragraph


def digits(value: float | None) -> str:
    """At least three significant digits and no exponent."""
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"


def duration(time_us: float) -> str:
    unit, scale = ("s", 1e6) if time_us >= 1e6 else ("ms", 1e3) if time_us >= 1e3 else ("us", 1.0)
    return f"{digits(time_us / scale)} {unit}"


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{digits(value)}x"


def slowdown(value: float | None) -> str:
    return "-" if value is None else f"{value - 1:+.1%}" if value < 2 else ratio(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def as_text(blocks: Iterable[Block]) -> str:
    """No line is wider than `WIDTH`, and nothing is cut off."""
    return "\n\n".join("\n".join(_text_lines(block)) for block in blocks) + "\n"


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_markdown, blocks)) + "\n"


def _text_lines(block: Block) -> list[str]:
    if isinstance(block, Grid):
        return _grid_lines(block)
    if isinstance(block, str):
        return _wrapped(terminal_text(block), WIDTH)
    lines = _wrapped(terminal_text(block.text), WIDTH)
    return [*lines, "=-"[block.level > 1] * max(map(cell_len, lines))]


def _grid_lines(grid: Grid) -> list[str]:
    rows = [[terminal_text(cell) for cell in row] for row in (grid.titles, *grid.rows)]
    widths = [max(1, *map(cell_len, column)) for column in zip(*rows, strict=True)]
    while sum(widths) + len(_GAP) * (len(widths) - 1) > WIDTH and max(widths) > 2:
        widest = max(range(len(widths)), key=lambda at: widths[at] * (2 if grid.align[at] == "<" else 1))
        widths[widest] -= 1
    lines = []
    for row in rows:
        cells = [_wrapped(cell, width) for cell, width in zip(row, widths, strict=True)]
        for depth in range(max(map(len, cells))):
            parts = [cell[depth] if depth < len(cell) else "" for cell in cells]
            lines.append(_GAP.join(map(_padded, parts, widths, grid.align)).rstrip())
    return lines


def _wrapped(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    lines = textwrap.wrap(text, width, break_on_hyphens=False)
    return [part for line in lines for part in chop_cells(line, width)] or [""]  # wide characters take two


def _padded(text: str, width: int, side: str) -> str:
    room = " " * (width - cell_len(text))
    return text + room if side == "<" else room + text


def _markdown(block: Block) -> str:
    if isinstance(block, Heading):
        return f"{'#' * block.level} {markdown_text(block.text)}"
    if isinstance(block, str):
        return markdown_text(block)
    rule = ["---" if side == "<" else "--:" for side in block.align]
    titles, *rows = ([markdown_text(cell) for cell in row] for row in (block.titles, *block.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (titles, rule, *rows))
