"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.db.backend import address
from tuner.kernels.core.limits import limits_from

DEFAULT_DB = address.DEFAULT_DB
limits = limits_from

Db = Annotated[
    str,
    typer.Option(
        "--db", envvar=address.VARIABLE, help="A file, or a URL such as postgresql://USER@HOST/NAME."
    ),
]
Device = Annotated[str | None, typer.Option("--device", metavar="TEXT", help="Part of a device's name.")]
Remote = Annotated[
    str | None, typer.Option("--remote", metavar="ssh:HOST|adb:SERIAL", help="A board or a phone.")
]
Runner = Annotated[
    Path | None, typer.Option("--runner", metavar="PATH", help="A ready runner for --remote, to copy there.")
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
    typer.Option("--method", help="direct, gemm, implicit-gemm, winograd or fft. Repeatable."),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="NAME=1x3x224x224", help="Fix a model input's size. Repeatable."),
]
FastMath = Annotated[bool, typer.Option("--fast-math", help="Allow errors of 2e-3 in f32 and 2e-2 in f16.")]
MaxError = Annotated[float | None, typer.Option("--max-error", help="The largest relative error allowed.")]
MaxWorkspace = Annotated[
    str | None, typer.Option("--max-workspace", metavar="SIZE", help="The most scratch memory, as in 256MB.")
]
