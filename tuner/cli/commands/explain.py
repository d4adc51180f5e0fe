"""`tuner explain`."""

from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.commands.validate import named_layers
from tuner.kernels.core.layer import one_of


def explain(
    sources: options.Sources = None,
    format_: Annotated[str, typer.Option("--format", help="text or json.")] = "text",
    db: options.DbIfAny = None,
    device: options.DeviceName = None,
    target: Annotated[
        str | None, typer.Option("--target", help="The GPU for ACL's rules, such as G77 or a device's name.")
    ] = None,
    methods: options.Methods = None,
    dtypes: options.Dtypes = None,
    layouts: options.Layouts = None,
    inputs: options.Inputs = None,
    fast_math: options.FastMath = False,
    layer: options.LayerText = None,
    top: options.Top = None,
) -> None:
    """Show a model's steps, what each method would do with a layer, and what was measured."""
    from tuner.cli.models.explaining import explained_models
    from tuner.reports.analysis.layer_filter import LayerFilter, operations
    from tuner.reports.analysis.names import labeller
    from tuner.reports.output import json_text
    from tuner.reports.text import explain as explaining
    from tuner.reports.text.blocks import as_text, terminal_width
    from tuner.results.devices import Scope

    as_json = one_of("format", format_, ("text", "json")) == "json"
    db = (db or options.DEFAULT_DB) if device else options.db_if_any(db)
    scope = Scope(device=device, methods=methods or (), limits=options.limits(fast_math, None, None))
    wanted = LayerFilter(layer, top)
    given = () if wanted else sources or ()
    by_source = list(explained_models(given, dtypes or (), inputs or (), db, device, scope.limits))
    models = [one for _, one in by_source]
    refusals = {source: one["refusal"] for source, one in by_source if one["refusal"]}
    layers = named_layers(sources, dtypes, layouts, inputs, empty_models=bool(models), refusals=refusals)
    chosen = wanted.choose(layers, operations)
    if layer is not None and not chosen:
        raise wanted.no_match()
    explained = explaining.explain(chosen, db, scope, target) | {"models": models}
    blocks = explaining.explanation(explained, chosen, labeller(layers), asked=bool(wanted))
    print(json_text(explained) if as_json else as_text(blocks, terminal_width()), end="")
