"""`tuner layers`."""

import sys
from typing import Annotated

import typer

from tuner.cli.options import Dtypes, Inputs, Layouts, Sources
from tuner.kernels.core.layer import one_of
from tuner.kernels.core.network import distinct


def layers(
    sources: Sources = None,
    format_: Annotated[str, typer.Option("--format", help="text or csv.")] = "text",
    dtypes: Dtypes = None,
    layouts: Layouts = None,
    inputs: Inputs = None,
) -> None:
    """Show the layers of a source, or with none, the built-in sets."""
    from tuner.sources import listing, load_networks
    from tuner.sources.text import layer_csv

    as_csv = one_of("format", format_, ("text", "csv")) == "csv"
    networks = load_networks(sources or (), dtypes=dtypes or (), layouts=layouts or (), inputs=inputs or ())
    if not networks:
        listing.write_sets(sys.stdout, as_csv=as_csv)
    elif as_csv:
        layer_csv.write_table(distinct(layer for network in networks for layer in network.layers), sys.stdout)
    else:
        listing.write_networks(networks, sys.stdout)
