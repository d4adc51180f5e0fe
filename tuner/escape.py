"""Names from users' files, made to stay text where we print them."""

import re
import shlex
import sys
from collections.abc import Iterable


def terminal_text(text: str) -> str:
    """Makes one line, with control and other invisible characters spelt out as Python writes them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def command_text(words: Iterable[str]) -> str:
    """Quotes the words for this system's shell. Windows' command prompt knows only double quotes."""
    if sys.platform != "win32":
        return shlex.join(words)
    return " ".join(
        word if re.fullmatch(r"[\w+=:./\\-]+", word) else '"' + re.sub(r'(\\*)("|$)', r"\1\1\2\2", word) + '"'
        for word in words
    )


def spreadsheet_text(text: str) -> str:
    """Keeps a CSV cell from being a formula. Spreadsheets take a leading apostrophe to mean text."""
    line = terminal_text(text)
    return f"'{line}" if line.lstrip().startswith(("=", "+", "-", "@")) else line


def markdown_text(text: str) -> str:
    """Escapes the text, so that it makes no link, tag, emphasis or table cell."""
    return re.sub(r"[\\`*_\[\]<>|&~#$!@]|:(?=//)|(?<=www)\.", r"\\\g<0>", terminal_text(text))
