"""`tuner layers`."""

import csv
import sys
from typing import Annotated

import typer

from tuner.cli.options import Dtypes, Inputs, LayerText, Layouts, Sources, Top
from tuner.errors import InputError
from tuner.kernels.core.layer import one_of
from tuner.kernels.core.network import distinct


def layers(
    sources: Sources = None,
    format_: Annotated[str, typer.Option("--format", help="text or csv.")] = "text",
    dtypes: Dtypes = None,
    layouts: Layouts = None,
    inputs: Inputs = None,
    layer: LayerText = None,
    top: Top = None,
) -> None:
    """Show the layers of a source, or with none, the built-in sets."""
    from tuner.reports.analysis.layer_filter import LayerFilter, operations
    from tuner.reports.text import listing
    from tuner.reports.text.blocks import as_text, terminal_width
    from tuner.sources import load_networks
    from tuner.sources.builtin import SETS
    from tuner.sources.text import layer_csv

    as_csv, wanted = one_of("format", format_, ("text", "csv")) == "csv", LayerFilter(layer, top)
    networks = load_networks(sources or (), dtypes=dtypes or (), layouts=layouts or (), inputs=inputs or ())
    if not networks:
        if wanted:
            raise InputError("--layer and --top choose among the layers of a source, so name one")
        sets = listing.sets_grid(load_networks(tuple(SETS)), SETS)
        if as_csv:
            csv.writer(sys.stdout, lineterminator="\n").writerows([sets.titles, *sets.rows])
        else:
            print(as_text([sets], terminal_width()), end="")
    elif as_csv:
        chosen = wanted.choose(distinct(one for network in networks for one in network.layers), operations)
        if layer is not None and not chosen:
            raise wanted.no_match()
        layer_csv.write_table(chosen, sys.stdout)
    else:
        print(as_text(listing.network_blocks(networks, wanted), terminal_width()), end="")
