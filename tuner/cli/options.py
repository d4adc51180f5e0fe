"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.db.backend import address
from tuner.escape import command_text
from tuner.kernels.core.limits import limits_from

DEFAULT_DB = address.DEFAULT_DB
limits = limits_from


def command(name: str, db: str, *words: str) -> str:
    """Returns a command on the same database, for the user to run next."""
    from tuner.db.backend.address import masked

    return command_text(["tuner", name, *words, *(["--db", masked(db)] if db != DEFAULT_DB else [])])


def db_if_any(db: str | None) -> str | None:
    return DEFAULT_DB if db is None and Path(DEFAULT_DB).exists() else db


def method_names(given: list[str] | None) -> list[str] | None:
    if not given:
        return None
    from tuner.kernels.own import files

    return files.method_names(given)


Db = Annotated[
    str,
    typer.Option(
        "--db", envvar=address.VARIABLE, help="A file, or a URL such as postgresql://USER@HOST/NAME."
    ),
]
DbIfAny = Annotated[
    str | None,
    typer.Option(
        "--db", envvar=address.VARIABLE, help="A database or an exported table. [tuner.db, if there is one]"
    ),
]
DeviceName = Annotated[
    str | None,
    typer.Option(
        "--device", metavar="TEXT", help="Part of a device's name, or its number if the command runs on it."
    ),
]
Remote = Annotated[
    str | None, typer.Option("--remote", metavar="ssh:HOST|adb:SERIAL", help="A board or a phone.")
]
Runner = Annotated[
    Path | None, typer.Option("--runner", metavar="PATH", help="A ready runner for --remote, to copy there.")
]
LibraryPath = Annotated[
    Path | None,
    typer.Option(
        "--library-path",
        metavar="FOLDER",
        envvar="TUNER_LIBRARY_PATH",
        help="Where the library is. [the usual places]",
    ),
]
Sources = Annotated[
    list[str] | None,
    typer.Argument(metavar="[SOURCE]...", help="A built-in set, a file, or a benchdnn descriptor."),
]
Dtypes = Annotated[
    list[str] | None, typer.Option("--dtype", help="f32, f16, qasymm8 or qasymm8_signed. Repeatable.")
]
Layouts = Annotated[list[str] | None, typer.Option("--layout", help="nhwc or nchw. Repeatable.")]
Methods = Annotated[
    list[str] | None,
    typer.Option(
        "--method",
        callback=method_names,
        help="direct, gemm, implicit-gemm, winograd or fft; all, for those five; or a FILE.py of your own "
        "methods, which is run. Repeatable.",
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        metavar="NAME=1x3x224x224",
        help="A model input's size, or a real input, as NAME=FILE.npy or FILE.npz. Repeatable.",
    ),
]
LayerText = Annotated[
    str | None,
    typer.Option("--layer", metavar="TEXT", help="Only layers or steps with this in a name or shape."),
]
Top = Annotated[
    int | None, typer.Option("--top", metavar="N", min=1, help="Only the N costliest layers or steps.")
]
FastMath = Annotated[bool, typer.Option("--fast-math", help="Allow errors of 2e-3 in f32 and 2e-2 in f16.")]
MaxError = Annotated[float | None, typer.Option("--max-error", help="The largest relative error allowed.")]
MaxWorkspace = Annotated[
    str | None, typer.Option("--max-workspace", metavar="SIZE", help="The most scratch memory, as in 256MB.")
]
