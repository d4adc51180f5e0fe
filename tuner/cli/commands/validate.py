"""`tuner validate`."""

from collections.abc import Mapping

import typer

from tuner.cli import options
from tuner.errors import InputError
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.network import distinct


def validate(
    sources: options.Sources = None,
    methods: options.Methods = None,
    dtypes: options.Dtypes = None,
    layouts: options.Layouts = None,
    inputs: options.Inputs = None,
) -> None:
    """Say which methods accept each layer, with no device. Exits 1 if a --method refuses one."""
    from tuner.reports.text.validation import validation_lines

    lines, accepted = validation_lines(named_layers(sources, dtypes, layouts, inputs), methods or ())
    print("\n".join(lines))
    raise typer.Exit(0 if accepted else 1)


def named_layers(
    sources: list[str] | None,
    dtypes: list[str] | None,
    layouts: list[str] | None,
    inputs: list[str] | None,
    *,
    empty_models: bool = False,
    refusals: Mapping[str, str] | None = None,
) -> list[Layer]:
    from tuner.sources import load_networks

    if not sources:
        raise InputError(
            "name a built-in set, a file or a benchdnn descriptor; `tuner layers` lists the sets"
        )
    networks = load_networks(
        sources,
        dtypes=dtypes or (),
        layouts=layouts or (),
        inputs=inputs or (),
        empty_models=empty_models,
        refusals=refusals,
    )
    return distinct(layer for network in networks for layer in network.layers)
