"""`tuner source`."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.commands.validate import named_layers


def source(
    sources: options.Sources = None,
    db: options.DbIfAny = None,
    device: options.DeviceName = None,
    methods: options.Methods = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write the files in this folder.")
    ] = None,
    dtypes: options.Dtypes = None,
    layouts: options.Layouts = None,
    inputs: options.Inputs = None,
    fast_math: options.FastMath = False,
    max_error: options.MaxError = None,
    max_workspace: options.MaxWorkspace = None,
) -> None:
    """Print each layer's winning kernels, with their launch sizes and arguments."""
    from tuner.cli.models.tables import local_table
    from tuner.kernels.methods.registry import find_method
    from tuner.reports.exports.export import kernel_table
    from tuner.reports.exports.source import INDEX, source_files
    from tuner.reports.output import write_files
    from tuner.results.devices import Scope

    layers = named_layers(sources, dtypes, layouts, inputs)
    scope = Scope(
        device=device, methods=methods or (), limits=options.limits(fast_math, max_error, max_workspace)
    )
    if db := options.db_if_any(db):
        table = kernel_table(db, scope)
    else:
        names = tuple(find_method(name).name for name in scope.methods)
        table = local_table(None, device, scope.limits).limited_to(names)
    files = list(source_files(table, layers))
    if output:
        write_files(output, files)
        print(f"Wrote {len(files) - 1} kernel files and {INDEX} in {output}.")
    else:
        print("\n".join(text for name, text in files if name != INDEX), end="")
