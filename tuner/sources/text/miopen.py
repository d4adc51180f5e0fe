"""MIOpenDriver command lines, as applications log them under MIOPEN_ENABLE_LOGGING_CMD=1."""

import heapq
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile, zip_longest
from typing import Any

from tuner.entries import DTYPE_NAMES, GRADIENT, THREE_D, TRANSPOSED, Entry, note, typed
from tuner.errors import InputError
from tuner.files import at, check_count
from tuner.kernels.core.layer import LAYOUTS, Layer, one_of
from tuner.kernels.core.network import Skipped

_FLAGS = {  # short name: long name, default
    "n": ("batchsize", 100),
    "c": ("in_channels", 3),
    "k": ("out_channels", 32),
    "H": ("in_h", 32),
    "W": ("in_w", 32),
    "y": ("fil_h", 3),
    "x": ("fil_w", 3),
    "p": ("pad_h", 0),
    "q": ("pad_w", 0),
    "u": ("conv_stride_h", 1),
    "v": ("conv_stride_w", 1),
    "l": ("dilation_h", 1),
    "j": ("dilation_w", 1),
    "g": ("group_count", 1),
    "F": ("forw", 0),
    "_": ("spatial_dim", 2),
    "!": ("in_d", 32),
    "@": ("fil_d", 3),
    "$": ("pad_d", 0),
    "b": ("bias", 0),
    "m": ("mode", "conv"),
    "z": ("pad_mode", "default"),
    "I": ("in_layout", "nchw"),
}
_CHOICES = {"m": ("conv", "trans"), "z": ("default", "same", "valid"), "I": (*LAYOUTS, "ndhwc", "ncdhw")}
_ALWAYS_LOGGED = "ncHWkyxpquvljF"
_KEYS = {flag: key for key, (name, _) in _FLAGS.items() for flag in (f"-{key}", f"--{name}")}
_NO_SHAPE = re.compile(
    r"-[twiVsSfO]|--(time|wall|iter|verify|search|solution|(fil|out)_layout"
    r"|(conv_stride|dilation)_d)"
)
_PROGRAM = b"MIOpenDriver"
# C2 A0 is a no-break space, from a web page.
# A command ends with its line, which a backslash continues, or with an escape such as JSON's \n.
_COMMAND = re.compile(
    _PROGRAM + rb"(?:\.exe)?(?:[ \t]|\xc2\xa0)+((?:conv|CBAInfer)(?:[^\\\r\n]+|\\\r?\n){0,200})"
)
_LOST_COMMAND = re.compile(rb"Command \[LogCmdConvolution\](?![^\r\n]{0,200}" + _PROGRAM + rb"\S*\W+conv)()")
_LOGGED_CALL = re.compile(rb"Command\W+\[(\w+)\][^\r\n]*\Z")
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
_PUNCTUATION = bytes.maketrans(b"\\\"'`,;=", b" " * 7)  # of the shell line or JSON string around a command
_DEFAULTS: dict[str, Any] = {key: default for key, (_, default) in _FLAGS.items()}

_Problem = tuple[str, tuple[Any, ...]]  # the driver, and a value for each of `_FLAGS`


@dataclass(slots=True)
class _Uses:
    line: int
    runs: int = 0  # MIOpen also logs a layer when it searches for a kernel, which is no run
    logged: bool = False  # by MIOpen, not typed


def looks_like_miopen(data: bytes) -> bool:
    return _COMMAND.search(data) is not None


def read_miopen(data: bytes, source: str) -> Iterator[Entry]:
    """The rest of a log may be any bytes at all."""
    check_count(data.count(_PROGRAM), "MIOpenDriver commands")
    unknown: set[str] = set()
    problems: dict[_Problem, _Uses] = {}  # a search and a run of one problem differ in flags such as -S
    for command, uses in _commands(data).items():
        try:
            problem = _problem(command, unknown, logged=uses.logged)
        except InputError as error:
            yield _unreadable(uses, error)
            continue
        if problem:
            problems.setdefault(problem, _Uses(uses.line)).runs += uses.runs
    for problem, uses in problems.items():
        try:
            yield from _entries(problem, f"line {uses.line}", uses.runs or 1)
        except InputError as error:
            yield _unreadable(uses, error)
    if searched := [uses.line for uses in problems.values() if not uses.runs]:
        more = f" and {len(searched) - 1} more" if searched[1:] else ""
        note(f"{source}: a layer that is searched for but never run counts once: line {searched[0]}{more}")
    if unknown:
        note(f"{source}: these MIOpenDriver flags are ignored: {', '.join(sorted(unknown))}")


def _unreadable(uses: _Uses, error: InputError) -> Skipped:
    return Skipped(str(at(f"line {uses.line}", error)), "an unreadable command", uses.runs or 1)


def _commands(data: bytes) -> dict[bytes, _Uses]:
    """The command is empty where a line of MIOpen's breaks off before it."""
    commands: dict[bytes, _Uses] = {}
    number, counted = 1, 0
    for found in heapq.merge(_COMMAND.finditer(data), _LOST_COMMAND.finditer(data), key=re.Match.start):
        before, counted = data[counted : found.start()], found.start()
        number += max(before.count(b"\n"), before.count(b"\r"))
        call = _LOGGED_CALL.search(before[-200:])
        uses = commands.setdefault(found[1].rstrip(), _Uses(number))
        uses.runs += not (call and b"Find" in call[1])
        uses.logged |= bool(call)
    return commands


def _problem(command: bytes, unknown: set[str], *, logged: bool) -> _Problem | None:
    """Returns None for prose, such as "MIOpenDriver conv failed"."""
    if not command:
        raise InputError("the line is cut short")
    text = _COLOUR.sub(b"", command).partition(b"#")[0].translate(_PUNCTUATION)
    driver, *words = text.decode(errors="replace").split()
    if _PROGRAM in text:
        raise InputError("two commands run into each other")
    if not logged and not any(map(_is_flag, words[:1])):
        return None
    if not driver.startswith("conv"):
        return driver, tuple(words)
    values = _DEFAULTS | {key: _value(key, text) for key, text in _flags(words, unknown, logged).items()}
    return driver, tuple(values.values())


def _is_flag(word: str) -> bool:
    return re.fullmatch(r"-[^\d-]|--[a-z]\w+", word) is not None


def _flags(words: list[str], unknown: set[str], logged: bool) -> dict[str, str]:
    flags, values = tuple(words[::2]), words[1::2]
    keys, others = _keys(flags)
    for flag, value in zip_longest(flags[: len(keys)], values[: len(keys)]):
        if not value or (value[0] == "-" and _is_flag(value)):
            raise InputError(f"{flag} has no value")
    rest = words[2 * len(keys) :]  # other output, or the rest of a shell line
    if rest and (rest[0].startswith("-") or _KEYS.keys() & rest):
        raise InputError(f"expected a flag such as -n, not {rest[0]!r}")
    if logged and (odd := [key for key in _ALWAYS_LOGGED if keys.count(key) != 1]):
        fault = "repeats" if odd[0] in keys else "is cut short, and lacks"
        raise InputError(f"the logged command {fault} -{odd[0]}")
    unknown |= others
    return {key: value for key, value in zip(keys, values, strict=False) if key}


@lru_cache(maxsize=2**10)
def _keys(words: tuple[str, ...]) -> tuple[tuple[str | None, ...], frozenset[str]]:
    """Returns the leading flags' short names, and the unknown ones. A log has few such lists."""
    flags = list(takewhile(_is_flag, words))
    unknown = frozenset(flag for flag in flags if flag not in _KEYS and not _NO_SHAPE.fullmatch(flag))
    return tuple(map(_KEYS.get, flags)), unknown


@lru_cache(maxsize=2**14)
def _value(key: str, text: str) -> Any:
    if key in _CHOICES:
        return one_of(_FLAGS[key][0], text, _CHOICES[key])
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise InputError(f"-{key} (--{_FLAGS[key][0]}) must be a whole number, not {text!r}")
    return int(text)


def _entries(problem: _Problem, name: str, count: int) -> Iterator[Entry]:
    driver, values = problem
    if not driver.startswith("conv"):
        yield Skipped(name, f"a fused {driver} command", count)
        return
    value = dict(zip(_FLAGS, values, strict=True))
    if value["_"] not in (2, 3):
        raise InputError(f"--spatial_dim must be 2 or 3, not {value['_']}")
    if value["_"] == 3 and (value["!"], value["@"], value["$"]) != (1, 1, 0):
        yield Skipped(name, THREE_D, count)
        return
    directions = value["F"] or 7  # 1 is forward; 2 and 4 are the gradients
    if directions > 7:
        raise InputError(f"-F must be from 0 to 7, not {directions}")
    if value["m"] == "trans":
        yield Skipped(name, TRANSPOSED, count)
        return
    size, kernel, stride, dilation = [(value[h], value[w]) for h, w in ("HW", "yx", "uv", "lj")]
    padding: Any = (value["p"], value["p"], value["q"], value["q"]) if value["z"] == "default" else value["z"]
    dtype = driver.removeprefix("conv") or "f32"
    layer = Layer(
        *size,
        in_channels=value["c"],
        out_channels=value["k"],
        kernel=kernel,
        batch=value["n"],
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=value["g"],
        dtype=DTYPE_NAMES.get(dtype, "f32"),
        layout=value["I"].replace("d", ""),
        bias=bool(value["b"]),
        name=name,
        count=count,
    )
    if directions & 1:
        yield typed(layer, dtype)
    if gradients := (directions >> 1).bit_count():
        yield Skipped(name, GRADIENT, count * gradients)
