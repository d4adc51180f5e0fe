"""Keeps the folders of the user's machine out of what the user hands on to others."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile

_HOME = re.compile(r"[/\\](?:home|Users)[/\\][\w.-]+")  # the user may be the last name of a path
_WORD = r"[^\s/\\:'\"]+(?:'\w[^\s/\\:'\"]*)?"
# A folder's name may have several words, but a file's extension or a further option ends the path.
_FOLDER = rf"{_WORD}(?:(?<!\.[a-z])(?<!\.[a-z]\w)(?<!\.[a-z]\w\w) (?!-\w){_WORD}){{0,5}}"
_FOLDERS = re.compile(
    rf"(?:\b[A-Za-z]:|~|(?<=-[IL])|(?<![\w)\]])\.{{0,2}})(?:(?:[/\\]{{1,3}}{_FOLDER})+|(?<=~))[/\\]{{1,2}}"
)


def without_folders(message: str) -> str:
    """Leaves only the last name of each path in a text, such as a compiler's message."""
    if "/" not in message and "\\" not in message:
        return message
    if home := _home():
        message = re.sub(rf"(?:(?<=-[IL])|(?<!\w)){re.escape(home)}(?![\w.-])", "~", message)
    return _FOLDERS.sub("", _HOME.sub("/home/~", message))


def file_label(path: str) -> str:
    """Returns the file's own name, whichever system wrote the path."""
    return _parts(path)[-1]


def file_labels(paths: Iterable[str]) -> dict[str, str]:
    """Gives each path a label of its own: the file's name, after the fewest folders that set it apart.

    No label has a home folder, or one above it. Files that differ only there are numbered in the order given.
    """
    parts = {path: _parts(path) for path in paths}
    namesakes = defaultdict[str, list[str]](list)
    for path, own in parts.items():
        namesakes[own[-1].lower()].append(path)
    alike = defaultdict[str, list[str]](list)
    for group in namesakes.values():
        levels = zip(*(parts[path][:-1] for path in group), strict=False)
        shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
        shown = {path: parts[path][max(shared, _below_home(parts[path])) :] for path in group}
        for path, own in shown.items():
            alike[_shortest_end(own, [other for other in shown.values() if other != own])].append(path)
    return {
        path: f"{label} #{number}" if len(group) > 1 else label
        for label, group in alike.items()
        for number, path in enumerate(group, 1)
    }


def _parts(path: str) -> list[str]:
    """A server's URL has no folders of this machine, and stays whole."""
    return [path] if path.startswith("postgres") and "://" in path else re.split(r"[/\\]+(?=[^/\\])", path)


def _home() -> str:
    return os.path.expanduser("~").rstrip("/\\")  # noqa: PTH111 (Path raises for a user who has no home)


def _below_home(parts: list[str]) -> int:
    """Returns the index of the first part that is below every folder that may bear a user's name."""
    ours = file_label(_home())
    homes = (
        at
        for at, folder in enumerate(parts[:-1], 1)
        if folder == ours or (at > 1 and parts[at - 2] in ("home", "Users"))
    )
    return max(homes, default=0)


def _shortest_end(own: list[str], others: list[list[str]]) -> str:
    """Letter case alone sets nothing apart, since `--set` ignores it."""
    for depth in range(1, len(own)):
        end = "/".join(own[-depth:])
        if all("/".join(other[-depth:]).lower() != end.lower() for other in others):
            return end
    return "/".join(own)
