"""`tuner export`."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import options
from tuner.kernels.errors import InputError
from tuner.kernels.layer import one_of


def export(
    db: options.Db = options.DEFAULT_DB,
    device: options.Device = None,
    format_: Annotated[str, typer.Option("--format", help="json, python, c or t4.")] = "json",
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="The file, or for t4, the folder.")
    ] = None,
    methods: options.Methods = None,
    fast_math: options.FastMath = False,
    max_error: options.MaxError = None,
    max_workspace: options.MaxWorkspace = None,
) -> None:
    """Write the winners and the selection rule for another program to use."""
    from tuner.reports.exports.export import FORMATS, export_t4, export_text
    from tuner.reports.findings import Scope
    from tuner.reports.output import deliver

    limits = options.limits(fast_math, max_error, max_workspace)
    scope = Scope(device=device, methods=methods or (), limits=limits)
    if one_of("format", format_, FORMATS) != "t4":
        deliver(export_text(db, scope, format_), output)
    elif output:
        export_t4(db, scope, output)
    else:
        raise InputError("t4 is a file for each layer and method; name their folder with -o")
