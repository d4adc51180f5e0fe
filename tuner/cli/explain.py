"""`tuner explain`."""

from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.validate import named_layers
from tuner.kernels.core.layer import one_of


def explain(
    sources: options.Sources = None,
    format_: Annotated[str, typer.Option("--format", help="text or json.")] = "text",
    db: options.DbIfAny = None,
    device: options.Device = None,
    target: Annotated[
        str | None, typer.Option("--target", help="The GPU for ACL's rules, such as G77 or a device's name.")
    ] = None,
    methods: options.Methods = None,
    dtypes: options.Dtypes = None,
    layouts: options.Layouts = None,
    inputs: options.Inputs = None,
    fast_math: options.FastMath = False,
) -> None:
    """Show what each method would do with a layer, what ACL would pick, and what was measured."""
    from tuner.reports.output import json_text
    from tuner.reports.text import explain as explaining
    from tuner.results.devices import Scope

    render = (
        json_text if one_of("format", format_, ("text", "json")) == "json" else explaining.explanation_text
    )
    db = (db or options.DEFAULT_DB) if device else options.db_if_any(db)
    scope = Scope(device=device, methods=methods or (), limits=options.limits(fast_math, None, None))
    print(
        render(explaining.explain(named_layers(sources, dtypes, layouts, inputs), db, scope, target)), end=""
    )
