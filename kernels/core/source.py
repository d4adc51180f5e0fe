"""Turns `.cl` files and compile-time values into programs."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tuner.kernels.core.plan import Program
from tuner.kernels.core.target import Target

Defines = Mapping[str, Any]  # text stands as it is; anything else is written as an int

C_TYPES = {
    "float32": "float",
    "float16": "half",
    "bool": "uchar",
    "int64": "long",
    "uint64": "ulong",
    "int32": "int",
    "uint32": "uint",
    "int16": "short",
    "uint16": "ushort",
    "uint8": "uchar",
    "int8": "char",
}
# Of a quantised `epilogue` buffer. It is a whole vector of the widest kind, so the rows after it are aligned.
HEADER_WORDS = 16
EXACT_TERMS = 256  # products of two 9-bit values, whose sum a float holds exactly
_INCLUDE = re.compile(r'^ *#include "(.+)".*\n', re.MULTILINE)
_ROOT = Path(__file__).parents[1]


def program(target: Target, defines: Defines, *files: str) -> Program:
    """`files` are paths below kernels/; the shared ones come first. A define may take arguments."""
    values = {**defines, "FLATTEN": "portable computing" in target.platform.lower()}
    values |= {"NVIDIA": target.family == "nvidia" and not target.is_mesa, "MESA": target.is_mesa}
    values["ACQUIRING"] = "mma" in target.features
    packing = "include/mesa.cl" if target.is_mesa else "include/nvidia.cl" * values["NVIDIA"]
    words = (packing, "include/words.cl") if packing and not defines.get("HALF_MATH") else ()
    shared = ("include/common.cl", *words, "include/epilogue.cl")
    version = "3.0" if defines.get("DOT") == 2 else "1.2"  # Khronos's dot product is not declared in 1.2
    options = f"-cl-std=CL{version} -w"
    if "oclgrind" in target.platform.lower():  # it cannot run the marks that inlining leaves of `restrict`
        options += " -Drestrict="
    return Program(macros(values) + "".join(map(file_code, (*shared, *files))), options)


def extended(code: Program, defines: Defines, text: str) -> Program:
    """Puts more macros ahead of it, and `text` after it."""
    return replace(code, source=macros(defines) + code.source + text)


def macros(defines: Defines) -> str:
    return "".join(f"#define {name} {v if isinstance(v, str) else int(v)}\n" for name, v in defines.items())


def compiled_in(values: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """Returns a define for each of these `values`, under its name in capitals."""
    return {name.upper(): values[name] for name in names}


def arithmetic(element: str, half_math: bool = False) -> dict[str, Any]:
    """Returns the defines that choose what sums of `element` values are kept in."""
    quantised = "int" in element
    sums = "int" if quantised else "half" if half_math else "float"
    return {"ACC": sums, "QUANTISED": quantised, "HALF_MATH": half_math}


def own_vectors(target: Target, width: int) -> dict[str, Any]:
    """Returns the define for a kernel whose work-items compute with vectors of this width."""
    return {"OWN_VECTORS": target.kind == "cpu" and width >= 4}


def plain_unit(defines: Defines) -> str:
    """Returns the peak rate that holds for a kernel with these defines and no special instructions."""
    units = {"int": "f32" if defines.get("FLOAT_TERMS") else "int32", "half": "f16", "float": "f32"}
    return units[defines["ACC"]]


def float_literal(value: float) -> str:
    return f"{value:.9e}f"


def with_comments(code: Program) -> str:
    """Returns its source with each of our files as it was written."""
    source = code.source
    files = (path.relative_to(_ROOT).as_posix() for path in _ROOT.rglob("*.cl"))
    found: list[str] = []
    for file in sorted(files, key=lambda file: -len(file_code(file))):  # a file before those that it includes
        if not code.is_users and file_code(file) in source:
            source = source.replace(file_code(file), f"\0{len(found)}\0")
            found.append(file)
    return re.sub(r"\0(\d+)\0", lambda mark: _written(found[int(mark[1])]), source)


@cache
def file_code(file: str) -> str:
    """Returns the file without comments and empty lines."""
    lines = (re.sub(r"//.*", "", line).rstrip() for line in _written(file).splitlines())
    return "".join(f"{line}\n" for line in lines if line)


def _written(file: str) -> str:
    """An `#include` gives way to its file, named from this one's folder."""
    text = (_ROOT / file).read_text(encoding="utf-8")
    text = text.replace("$HEADER_WORDS", str(HEADER_WORDS)).replace("$EXACT_TERMS", str(EXACT_TERMS))
    return f"\n// ---- {file}\n" + _INCLUDE.sub(
        lambda found: _written(str(Path(file).parent / found[1])), text
    )
