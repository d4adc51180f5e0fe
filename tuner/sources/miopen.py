"""MIOpenDriver command lines, as applications log them under MIOPEN_ENABLE_LOGGING_CMD=1."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tuner.kernels.errors import InputError
from tuner.kernels.layer import Layer, one_of
from tuner.kernels.network import Skipped
from tuner.sources.entries import GRADIENT, THREE_D, TRANSPOSED, Entry, note, typed
from tuner.sources.files import at, check_count
from tuner.sources.geometry import same_padding

_FLAGS = {  # short name: long name, default
    "n": ("batchsize", "100"),
    "c": ("in_channels", "3"),
    "k": ("out_channels", "32"),
    "H": ("in_h", "32"),
    "W": ("in_w", "32"),
    "y": ("fil_h", "3"),
    "x": ("fil_w", "3"),
    "p": ("pad_h", "0"),
    "q": ("pad_w", "0"),
    "u": ("conv_stride_h", "1"),
    "v": ("conv_stride_w", "1"),
    "l": ("dilation_h", "1"),
    "j": ("dilation_w", "1"),
    "g": ("group_count", "1"),
    "F": ("forw", "0"),
    "_": ("spatial_dim", "2"),
    "b": ("bias", "0"),
    "m": ("mode", "conv"),
    "z": ("pad_mode", "default"),
    "I": ("in_layout", "NCHW"),
}
_KEYS = {flag: key for key, (name, _) in _FLAGS.items() for flag in (f"-{key}", f"--{name}")}
_NO_SHAPE = re.compile(
    r"-[twiVsSfO]|--(time|wall|iter|verify|search|solution|(fil|out)_layout"
    r"|(in|fil|pad|conv_stride|dilation)_d)"
)
_PROGRAM = b"MIOpenDriver"
_COMMAND = re.compile(r"MIOpenDriver(?:\.exe)?\s+((?:conv|CBAInfer)\w*)(\s.*|$)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@dataclass
class _Uses:
    line: int
    calls: list[str] = field(default_factory=list)  # the API call that the log names for each, if any

    @property
    def runs(self) -> int:
        """MIOpen logs a layer when it searches for a kernel, and again each time that it runs one."""
        return sum("Find" not in call for call in self.calls) or 1


def looks_like_miopen(data: bytes) -> bool:
    return re.search(_PROGRAM + rb"(\.exe)?\s+(conv|CBAInfer)", data) is not None


def read_miopen(data: bytes, source: str) -> Iterator[Entry]:
    """The rest of a log may be any bytes at all."""
    check_count(data.count(_PROGRAM), "MIOpenDriver commands")
    unknown: set[str] = set()
    for (driver, *words), uses in _commands(data).items():
        try:
            if driver.startswith("conv"):
                flags = _flags(words, unknown, logged=any(uses.calls))
                yield from _entries(driver, flags, f"line {uses.line}", uses.runs)
            else:
                yield Skipped(f"line {uses.line}", f"a fused {driver} command", uses.runs)
        except InputError as error:
            raise at(f"line {uses.line}", error) from error
    if unknown:
        note(f"{source}: these MIOpenDriver flags are ignored: {', '.join(sorted(unknown))}")


def _commands(data: bytes) -> dict[tuple[str, ...], _Uses]:
    commands: dict[tuple[str, ...], _Uses] = {}
    number, counted = 1, 0
    # A command runs to the end of its line, or to the next command; a backslash continues the line.
    for found in re.finditer(rb"MIOpenDriver(?:\\\r?\n|(?!MIOpenDriver)[^\r\n]){0,4096}", data):
        before = data[counted : found.start()]
        number += max(before.count(b"\n"), before.count(b"\r"))
        counted = found.start()
        text = _COLOUR.sub("", found[0].decode(errors="replace"))
        if command := _COMMAND.match(re.sub(r"\\\r?\n|\\n|[\"'`,;]", " ", text)):
            call = re.search(rb"Command \[(\w+)\][^\r\n]*\Z", before[-200:])
            words = command[2].partition("#")[0].replace("=", " ").split()
            if call or any(map(_is_flag, words[:1])):  # else prose, such as "MIOpenDriver conv failed"
                uses = commands.setdefault((command[1], *words), _Uses(number))
                uses.calls.append(call[1].decode() if call else "")
    return commands


def _is_flag(word: str) -> bool:
    return re.fullmatch(r"-[^\d-]|--[a-z]\w+", word) is not None


def _flags(words: list[str], unknown: set[str], *, logged: bool) -> dict[str, str]:
    given = {}
    for index in range(0, len(words), 2):
        flag, *value = words[index : index + 2]
        if not _is_flag(flag):
            if flag.startswith("-") or any(word in _KEYS for word in words[index:]):
                raise InputError(f"expected a flag such as -n, not {flag!r}")
            break  # other output, or the rest of a shell line
        if not value or _is_flag(value[0]):
            raise InputError(f"{flag} has no value")
        if flag in _KEYS:
            given[_KEYS[flag]] = value[0]
        elif not _NO_SHAPE.fullmatch(flag):
            unknown.add(flag)
    if logged and "F" not in given:  # MIOpen prints it after the whole shape
        raise InputError("the logged command is cut short before its -F")
    return {key: given.get(key, default) for key, (_, default) in _FLAGS.items()}


def _entries(driver: str, flags: dict[str, str], name: str, count: int) -> Iterator[Entry]:
    def number(key: str) -> int:
        if not re.fullmatch(r"[0-9]{1,12}", flags[key]):
            raise InputError(f"-{key} (--{_FLAGS[key][0]}) must be a whole number, not {flags[key]!r}")
        return int(flags[key])

    directions = number("F") or 7  # 1 is forward; 2 and 4 are the gradients
    if directions > 7:
        raise InputError(f"-F must be from 0 to 7, not {directions}")
    if number("_") not in (2, 3):
        raise InputError(f"--spatial_dim must be 2 or 3, not {number('_')}")
    transposed = one_of("mode", flags["m"], ("conv", "trans")) == "trans"
    if transposed or number("_") == 3:
        yield Skipped(name, TRANSPOSED if transposed else THREE_D, count)
        return
    size, kernel, stride, dilation = ((number(h), number(w)) for h, w in ("HW", "yx", "uv", "lj"))
    padding = {
        "default": (number("p"), number("p"), number("q"), number("q")),
        "same": same_padding(size, kernel, stride, dilation),
        "valid": (0, 0, 0, 0),
    }
    top, bottom, left, right = padding[one_of("padding mode", flags["z"], tuple(padding))]
    layer = Layer(
        *size,
        in_channels=number("c"),
        out_channels=number("k"),
        kernel=kernel,
        batch=number("n"),
        stride=stride,
        padding=(top, bottom, left, right),
        dilation=dilation,
        groups=number("g"),
        layout=flags["I"],
        bias=bool(number("b")),
        name=name,
        count=count,
    )
    if directions & 1:
        yield typed(layer, driver.removeprefix("conv") or "f32")
    if gradients := (directions >> 1).bit_count():
        yield Skipped(name, GRADIENT, count * gradients)
