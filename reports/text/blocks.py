"""Lays out the blocks of a report for a terminal, or as Markdown."""

import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from tuner.escape import markdown_text, terminal_text

WIDTH = 100
_LEAST_WIDTH = 60
_GAP = "  "
_LONG_WORD = 40  # a name longer than this is broken before the other columns get very narrow
_CONSOLE = Console(width=WIDTH, height=1, legacy_windows=False)  # with a size, it asks no terminal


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


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Commands:
    """Each command comes with what it is for. None is ever wrapped, so that it can be pasted."""

    rows: Sequence[tuple[str, str]]


Block = Heading | Grid | Bullets | Commands | str  # a string is a paragraph


def terminal_width() -> int:
    """Returns `WIDTH`, unless standard output is a narrower terminal."""
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else WIDTH
    return max(_LEAST_WIDTH, min(columns, WIDTH))


def as_text(blocks: Iterable[Block], width: int = WIDTH) -> str:
    """No line but a command is wider than `width`, and nothing is cut off."""
    return "\n\n".join("\n".join(_text_lines(block, width)) for block in blocks) + "\n"


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_markdown, blocks)) + "\n"


def _text_lines(block: Block, width: int) -> list[str]:
    if isinstance(block, Grid):
        return _grid_lines(block, width)
    if isinstance(block, Commands):
        return _command_lines(block, width)
    if isinstance(block, Bullets):
        items = (_wrapped(terminal_text(item), width - 2) for item in block.items)
        return [("  " if at else "- ") + line for lines in items for at, line in enumerate(lines)]
    if isinstance(block, str):
        return _wrapped(terminal_text(block).rstrip(), width)
    lines = _wrapped(terminal_text(block.text), width)
    return [*lines, "=-"[block.level > 1] * max(map(cell_len, lines))]


def _grid_lines(grid: Grid, width: int) -> list[str]:
    rows = [list(map(terminal_text, row)) for row in (grid.titles, *grid.rows)]
    widths = _column_widths(list(zip(*rows, strict=True)), grid.align, width)
    lines = (line for row in rows for line in zip_longest(*map(_wrapped, row, widths), fillvalue=""))
    return [_GAP.join(map(_padded, line, widths, grid.align)).rstrip() for line in lines]


def _column_widths(columns: Sequence[Sequence[str]], align: str, width: int) -> list[int]:
    """Titles wrap first, then text between its words. Figures and titles' words are broken last."""

    def longest(texts: Iterable[str]) -> int:
        return max(map(cell_len, texts), default=0)

    widths, room = list(map(longest, columns)), width - len(_GAP) * (len(columns) - 1)
    titles = [max(2, longest(column[0].split())) for column in columns]  # a character can be two cells wide
    cells = [max(title, longest(column[1:])) for title, column in zip(titles, columns, strict=True)]
    words = [
        whole if side == ">" else max(title, min(_LONG_WORD, longest(" ".join(column).split())))
        for column, side, title, whole in zip(columns, align, titles, cells, strict=True)
    ]
    for least in (cells, words, titles, [2] * len(columns)):  # each only if the last was not enough
        while sum(widths) > room and (wide := [at for at, one in enumerate(widths) if one > least[at]]):
            widths[max(wide, key=widths.__getitem__)] -= 1
    return widths


def _command_lines(commands: Commands, width: int) -> list[str]:
    """What a command is for stands beside it if there is room, and otherwise above it."""
    rows = [(terminal_text(command), f"# {purpose}") for command, purpose in commands.rows]
    longest = max(cell_len(command) for command, _ in rows)
    lines = [_padded(command, longest, "<") + _GAP + purpose for command, purpose in rows]
    return lines if max(map(cell_len, lines)) <= width else [line for row in rows for line in row[::-1]]


def _wrapped(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    return [line.plain.rstrip() for line in Text(text).wrap(_CONSOLE, width, overflow="fold")]


def _padded(text: str, width: int, side: str) -> str:
    space = " " * (width - cell_len(text))
    return text + space if side == "<" else space + text


def _markdown(block: Block) -> str:
    if isinstance(block, Heading):
        return f"{'#' * block.level} {markdown_text(block.text)}"
    if isinstance(block, str):
        return markdown_text(block)
    if not isinstance(block, Grid):
        items = block.items if isinstance(block, Bullets) else map(": ".join, block.rows)
        return "\n".join(f"- {markdown_text(item)}" for item in items)
    rule = ["---" if side == "<" else "--:" for side in block.align]
    titles, *rows = ([markdown_text(cell) for cell in row] for row in (block.titles, *block.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (titles, rule, *rows))
