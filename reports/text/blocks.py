"""The blocks of a report, laid out for a terminal or as Markdown."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tuner.escape import markdown_text, terminal_text

WIDTH = 100
_GAP = 2
_KEPT_SPACE = "\ue000"  # rich strips a cell's last space; `terminal_text` lets no user write this character


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Grid:
    """`align` has `<` or `>` for each column. Where room is short, the widest columns wrap."""

    titles: Sequence[str]
    align: str
    rows: Sequence[Sequence[str]]


Block = Heading | Grid | str  # a string is a paragraph


def as_text(blocks: Iterable[Block]) -> str:
    """No line is wider than `WIDTH`, and nothing is cut off."""
    return "\n\n".join("\n".join(_text_lines(block)) for block in blocks) + "\n"


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_markdown, blocks)) + "\n"


def _text_lines(block: Block) -> list[str]:
    if isinstance(block, Grid):
        return _laid_out(_table(block))
    if isinstance(block, str):
        return _laid_out(_plain(block))
    lines = _laid_out(_plain(block.text))
    return [*lines, "=-"[block.level > 1] * max(map(cell_len, lines))]


def _table(grid: Grid) -> Table:
    rows = [[_plain(cell) for cell in row] for row in (grid.titles, *grid.rows)]
    columns = list(zip(*rows, strict=True))
    fits = sum(max(cell.cell_len for cell in column) + _GAP for column in columns) <= WIDTH
    table = Table.grid(padding=(0, _GAP))
    for side in grid.align:
        table.add_column(justify="left" if side == "<" else "right", overflow="fold", no_wrap=fits)
    # Rich's time goes by the cell, so where nothing wraps, each column is one cell of many lines.
    for row in [list(map(Text("\n").join, columns))] if fits else rows:
        table.add_row(*row)
    return table


def _plain(text: str) -> Text:
    """In a string, rich would act on markup and emoji codes."""
    return Text(re.sub(" $", _KEPT_SPACE, terminal_text(text)))


def _laid_out(content: Table | Text) -> list[str]:
    console = Console(width=WIDTH, height=1, legacy_windows=False)  # with a size, it asks no terminal
    text = "".join(part.text for part in console.render(content)).replace(_KEPT_SPACE, " ")
    return [line.rstrip() for line in text.splitlines()]


def _markdown(block: Block) -> str:
    if isinstance(block, Heading):
        return f"{'#' * block.level} {markdown_text(block.text)}"
    if isinstance(block, str):
        return markdown_text(block)
    rule = ["---" if side == "<" else "--:" for side in block.align]
    titles, *rows = ([markdown_text(cell) for cell in row] for row in (block.titles, *block.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (titles, rule, *rows))
