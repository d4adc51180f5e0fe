"""`tuner trials`."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import options
from tuner.kernels.core.layer import one_of


def trials(
    db: options.Db = options.DEFAULT_DB,
    device: options.DeviceName = None,
    methods: options.Methods = None,
    format_: Annotated[str, typer.Option("--format", help="text or csv.")] = "text",
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Write to this file.")] = None,
) -> None:
    """List every stored trial, with its parameters, status and times."""
    from tuner.reports.output import csv_text, deliver
    from tuner.reports.text.trials import trials_text
    from tuner.results.devices import Scope
    from tuner.trials import trial_frame

    render = csv_text if one_of("format", format_, ("text", "csv")) == "csv" else trials_text
    deliver(render(trial_frame(db, Scope(device=device, methods=methods or ()))), output)
