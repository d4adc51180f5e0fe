"""Checks what a user gives to `KernelMethod`, and finds where its source was written."""

import operator
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.kernels.core.layer import one_of
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.space import AS_WRITTEN, Parameter, Params
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.paths import file_label, without_folders

ALL = "all"  # stands for our five methods

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_QUOTES_PATHS = re.compile(
    r'(?P<directive>^[ \t]*#[ \t]*(?:line[ \t]+)?\d+[ \t]+)"(?P<file>[^"\n]*)"'
    r'|^[ \t]*#[ \t]*include[ \t]*["<](?P<included>(?:/|[A-Za-z]:)[^">\n]*)'
    r"|(?P<comment>//[^\n]*|/\*[\s\S]*?\*/)"
    r'|"(?:\\.|[^"\\\n])*"',  # a string, in which no comment starts
    re.MULTILINE,
)
_SPECIAL = ("form", "tile", "tf32", AS_WRITTEN, *Limits().forbidden)  # the search and the limits read these
_NOTHING_TO_TUNE = {"UNTUNED": [1]}  # a trial with no parameters would stand for a refusal


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name):
        raise InputError(f"a method's name is a letter and up to 39 letters, digits, - and _, not {name!r}")
    try:
        ours = one_of("method", name, (*METHOD_NAMES, ALL))
    except InputError:
        return name
    raise InputError(f"the name {ours!r} is taken; call your method something like 'my-{ours}'")


def checked_functions(function: str | Sequence[str], source: str) -> tuple[str, ...]:
    names = tuple(function) if isinstance(function, list | tuple) else (function,)
    words = set(_IDENTIFIER.findall(source))
    for name in names or [None]:
        if not isinstance(name, str) or name not in words:
            raise InputError(f"the source has no function {name!r}; it must be OpenCL C, or a Path to a file")
    return names


def checked_parameters(given: Mapping[str, Any], taken: Collection[str]) -> tuple[list[Parameter], Params]:
    """Returns the parameters, and the value that each was given first."""
    if not isinstance(given, Mapping):
        raise InputError(f"`parameters` must be a dict such as {{'TILE': [1, 2, 4]}}, not {given!r}")
    parameters, first = [], {}
    for name, values in (given or _NOTHING_TO_TUNE).items():
        if not isinstance(name, str) or not _IDENTIFIER.fullmatch(name):
            raise InputError(f"a parameter becomes a macro, so {name!r} cannot be its name")
        if name in taken or name in _SPECIAL:
            raise InputError(f"the name {name} is taken; call the parameter something like MY_{name.upper()}")
        own = _values(name, values)
        parameters.append(Parameter(name, tuple(own if isinstance(own[0], str) else sorted(own))))
        first[name] = own[0]
    return parameters, first


def _values(name: str, given: Any) -> list[Any]:
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    if values and all(isinstance(value, str) and re.fullmatch(r"[^\s\\]+", value) for value in values):
        return list(dict.fromkeys(values))
    with suppress(TypeError):
        if values:
            return list(dict.fromkeys(int(operator.index(value)) for value in values))
    raise InputError(f"{name} needs a list of whole numbers, or of words such as 'float4', not {given!r}")


def located_source(source: str | os.PathLike[str], defined_in: Path | None, name: str) -> str:
    """Returns the source after a `#line`, so that the compiler's errors name the user's file and line.

    Text is looked for in the file that made the method, and in the `.cl` files beside that.
    """
    if isinstance(source, os.PathLike):
        try:
            return _from_line(1, Path(source).name, Path(source).read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot read the source {source}: {error}") from error
    if not isinstance(source, str):
        raise InputError(f"the source must be text or a Path, not {type(source).__name__}")
    source = source.removeprefix("\N{BYTE ORDER MARK}")
    for file in [defined_in, *sorted(defined_in.parent.glob("*.cl"))] if defined_in else ():
        with suppress(OSError, UnicodeError):
            before, found, _ = file.read_text(encoding="utf-8").partition(source or "\0")
            if found:
                return _from_line(before.count("\n") + 1, file.name, source)
    return _from_line(1, f"source of {name}", source)


def _from_line(line: int, file: str, source: str) -> str:
    shown = re.sub(r"[^\w .+-]", "_", file)
    return f'#line {line} "{shown}"\n{_QUOTES_PATHS.sub(_anonymous, source)}\n'


def _anonymous(found: re.Match[str]) -> str:
    """Bundles and `tuner source` carry the text to others, so it must name no folder of this machine."""
    if found["included"]:
        raise InputError(f"the source must be self-contained, but it includes {found['included']}")
    if found["directive"]:
        return f'{found["directive"]}"{file_label(found["file"])}"'
    if comment := found["comment"]:
        end = len(comment) - 2 * comment.startswith("/*")
        return comment[:2] + without_folders(comment[2:end]) + comment[end:]
    return found[0]


def shown_path(file: Path | None) -> str:
    """Gives the path from the working directory, if it is below that."""
    if file is None:
        return ""
    whole = file.absolute()
    return (whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole).as_posix()
