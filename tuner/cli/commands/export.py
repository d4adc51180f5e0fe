"""`tuner export`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import options
from tuner.cli.commands.report import Sets
from tuner.errors import InputError
from tuner.escape import terminal_text
from tuner.kernels.core.layer import one_of

if TYPE_CHECKING:
    from tuner.results.devices import Scope


def export(
    context: typer.Context,
    sources: options.Sources = None,
    db: options.Db = options.DEFAULT_DB,
    device: options.DeviceName = None,
    remote: options.Remote = None,
    runner: options.Runner = None,
    format_: Annotated[
        str,
        typer.Option(
            "--format",
            help="json, python, c, bundle, onnx, optuna, t4, runner, provider; for ACL, mlgo or acl-tuner.",
        ),
    ] = "json",
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="The file, or for bundle and t4, the folder.")
    ] = None,
    whole: Annotated[
        bool, typer.Option("--whole", help="Bundle the sources as whole models, with their weights.")
    ] = False,
    methods: options.Methods = None,
    sets: Sets = None,
    dtypes: options.Dtypes = None,
    layouts: options.Layouts = None,
    inputs: options.Inputs = None,
    fast_math: options.FastMath = False,
    max_error: options.MaxError = None,
    max_workspace: options.MaxWorkspace = None,
) -> None:
    """Write the winners and the selection rule for another program to use.

    A bundle also gets a plan for each layer of the sources, predicted if it was never measured.
    Such a plan is checked on the device, which is in this machine or in the one that --remote names.

    With --whole, a bundle holds the models themselves, at each --input size, and needs no database.
    Each is checked on the device.

    With --format onnx, one model is written for ONNX Runtime, whose provider is --format provider.

    --db may name a JSON table, which is then turned into the other format.
    """
    from tuner.kernels.methods.registry import METHOD_NAMES
    from tuner.reports.exports.export import (
        FORMATS,
        export_bundle,
        export_for_library,
        export_t4,
        export_text,
        library_formats,
    )
    from tuner.reports.output import deliver
    from tuner.results.devices import Scope
    from tuner.runtime.sources import provider_source, runner_source
    from tuner.sources import load_networks
    from tuner.table.baseline import is_table

    format_ = one_of("format", format_, [*FORMATS, "onnx", "provider", *library_formats()])
    whole = whole or format_ == "onnx"
    limits = options.limits(fast_math, max_error, max_workspace)
    scope = Scope(device=device, sets=sets or (), methods=methods or (), limits=limits)
    if format_ not in ("bundle", "onnx") and (sources or sets or whole or remote or runner):
        hint = "; --db names a table to read" * any(one.endswith(".json") for one in sources or ())
        raise InputError(f"sources, --set, --remote and --whole go with --format bundle{hint}")
    if format_ not in ("runner", "provider") and is_table(db):
        if format_ not in ("json", "python", "c", "bundle", "onnx"):
            raise InputError(f"{format_} is made from trials, which a table lacks; --db must be a database")
        if output and output.exists() and output.samefile(db):
            raise InputError(f"{output} is the table that is read, which -o would overwrite")
    if whole and (sets or layouts or set(methods or ()) & set(METHOD_NAMES)):
        raise InputError("--set, --layout and a --method of ours are for layers, and do not go with --whole")
    if not sources and (dtypes or layouts or inputs):
        raise InputError("--dtype, --layout and --input say how to read sources, and none was given")
    if format_ == "optuna":
        _export_studies(db, scope, output)
    elif format_ == "provider":
        deliver(provider_source(), output)
    elif format_ not in (*FORMATS, "onnx"):
        deliver(export_for_library(db, scope, format_), output)
    elif format_ not in ("bundle", "t4", "onnx"):
        deliver(runner_source() if format_ == "runner" else export_text(db, scope, format_), output)
    elif output is None and format_ == "onnx":
        raise InputError("name the ONNX file to write with -o")
    elif output is None:
        files = "a file for each layer and method" if format_ == "t4" else "several files"
        raise InputError(f"{format_} is {files}; name their folder with -o")
    elif format_ == "t4":
        export_t4(db, scope, output)
    elif whole:
        from tuner.cli.models.bundling import Destination, export_models, export_onnx
        from tuner.cli.models.variants import fit_to_samples, read_variants

        origin = context.get_parameter_source("db")
        absent = origin and origin.name == "DEFAULT" and not Path(db).exists()
        variants = read_variants(sources or (), dtypes or (), inputs or ())
        fit_to_samples(variants)
        to = Destination.find(None if absent else db, device, limits, remote, runner)
        lines = (export_onnx if format_ == "onnx" else export_models)(variants, to, output)
        print(*map(terminal_text, lines), sep="\n")
    else:
        from tuner.device.export_check import checked_on_device

        networks = load_networks(
            sources or (), dtypes=dtypes or (), layouts=layouts or (), inputs=inputs or ()
        )
        wanted = [layer for network in networks for layer in network.layers]
        export_bundle(db, scope, wanted, output, partial(checked_on_device, remote=remote, runner=runner))


def _export_studies(db: str, scope: "Scope", output: Path | None) -> None:
    from tuner.reports.output import deliver
    from tuner.trials import optuna_storage

    if output is None:
        raise InputError("optuna is a SQLite file; name it with -o")
    if output.exists():  # Optuna or its dashboard may have added to it
        raise InputError(f"{output} exists; delete it first, or name a new file")
    deliver(optuna_storage(db, scope), output)
