"""Options that several commands share."""

from typing import Annotated

import typer

from tuner.kernels.limits import Limits, parse_size

DEFAULT_DB = "tuner.db"

Db = Annotated[str, typer.Option("--db", envvar="TUNER_DB", help="A file or a SQLAlchemy URL.")]
Device = Annotated[str | None, typer.Option("--device", metavar="TEXT", help="Part of a device's name.")]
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


def limits(fast_math: bool, max_error: float | None, max_workspace: str | None) -> Limits:
    size = None if max_workspace is None else parse_size(max_workspace)
    return Limits(fast_math=fast_math, max_error=max_error, max_workspace=size)
