"""Words what `tuner layers` prints."""

from collections.abc import Iterator, Mapping, Sequence

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.network import Network, distinct
from tuner.reports.analysis.layer_filter import LayerFilter, operations
from tuner.reports.analysis.names import first_name, names_of, network_labels, shortener
from tuner.reports.text.blocks import Block, Grid
from tuner.reports.wording import counted


def sets_grid(sets: Sequence[Network], descriptions: Mapping[str, str]) -> Grid:
    rows = [
        (one.name, str(_uses(one)), str(len(set(one.layers))), _gflop(one), descriptions[one.name])
        for one in sets
    ]
    return Grid(("set", "layers", "distinct", "GFLOP", "description"), "<>>><", rows)


def network_blocks(networks: Sequence[Network], wanted: LayerFilter) -> Iterator[Block]:
    """A layer that was asked for has all its names in full, one to a line."""
    chosen = [wanted.choose(distinct(network.layers), operations) for network in networks]
    if wanted.text is not None and not any(chosen):
        raise wanted.no_match()
    labels = network_labels([network.name for network in networks])
    for network, layers in zip(networks, chosen, strict=True):
        left_out = sum(skipped.count for skipped in network.skipped)
        yield (
            f"{labels[network.name]}: {counted(_uses(network), 'layer')}, "
            f"{len(set(network.layers))} distinct, {_gflop(network)} GFLOP"
            + f", not counting {left_out} left out"
            * bool(left_out)
        )
        shorten, rows = shortener(distinct(network.layers)), []
        for layer in layers:
            names = names_of(layer) if wanted.text is not None else []
            first, *others = names or [first_name(layer, shorten)]
            rows += [(*_cells(layer), first), *(("", "", "", "", name) for name in others)]
        if rows:
            yield Grid(("count", "layer", "output", "MFLOP", "name"), "><>><", rows)
        for skipped in network.skipped:
            times = f" ({skipped.count} times)" if skipped.count > 1 else ""
            yield f"left out as {skipped.reason}: {skipped.name}{times}"


def _cells(layer: Layer) -> tuple[str, ...]:
    output, mflop = f"{layer.out_height}x{layer.out_width}", f"{layer.operations / 1e6:,.2f}"
    return str(layer.count), layer.describe(), output, mflop


def _uses(network: Network) -> int:
    return sum(layer.count for layer in network.layers)


def _gflop(network: Network) -> str:
    return f"{sum(map(operations, network.layers)) / 1e9:.3f}"
