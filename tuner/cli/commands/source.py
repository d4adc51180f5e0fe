"""`tuner source`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.commands.validate import named_layers
from tuner.errors import InputError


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
    """Print each layer's winning kernels, with their launch sizes and arguments.

    Models whose steps were tuned give the kernels of those steps. With --layout, they give their layers'.
    """
    from tuner.cli.models.explaining import tuned_steps
    from tuner.cli.models.tables import local_table
    from tuner.kernels.methods.registry import find_method
    from tuner.reports.exports.export import kernel_table
    from tuner.reports.exports.source import INDEX, source_files
    from tuner.reports.output import write_files
    from tuner.results.devices import Scope

    layers = named_layers(sources, dtypes, layouts, inputs, empty_models=True)
    scope = Scope(
        device=device, methods=methods or (), limits=options.limits(fast_math, max_error, max_workspace)
    )
    if db := options.db_if_any(db):
        table = kernel_table(db, scope)
    else:
        names = tuple(find_method(name).name for name in scope.methods)
        table = local_table(None, device, scope.limits).limited_to(names)
    choices = {} if layouts else tuned_steps(sources or (), dtypes or (), inputs or (), table)
    if not choices:
        if not layers:
            raise InputError(
                "the model has no convolution, and no tuned step; `tuner sweep MODEL` tunes those"
            )
        if table.steps and table.measured.keys().isdisjoint(layers):
            warnings.warn(
                "none of these layers was measured. For the kernels of tuned steps, name only models, with "
                "the --dtype and --input of their sweep",
                stacklevel=1,
            )
        choices = {layer: table.lookup(layer) for layer in layers}
    files = list(source_files(table, choices))
    if output:
        write_files(output, files)
        print(f"Wrote {len(files) - 1} kernel files and {INDEX} in {output}.")
    else:
        print("\n".join(text for name, text in files if name != INDEX), end="")
