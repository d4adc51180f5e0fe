"""What `tuner layers` prints."""

import csv
from collections.abc import Sequence
from typing import TextIO

from tuner.escape import terminal_text
from tuner.kernels.core.network import Network, distinct
from tuner.sources.builtin import SETS
from tuner.sources.load import load_networks


def write_sets(file: TextIO, *, as_csv: bool) -> None:
    rows = [("set", "layers", "distinct", "GFLOP", "description")]
    for network in load_networks(tuple(SETS)):
        rows.append((network.name, *_totals(network), SETS[network.name]))
    if as_csv:
        csv.writer(file, lineterminator="\n").writerows(rows)
    else:
        _write_columns(rows, "<>>>", file)


def write_networks(networks: Sequence[Network], file: TextIO) -> None:
    for index, network in enumerate(networks):
        count, different, gflop = _totals(network)
        left_out = sum(skipped.count for skipped in network.skipped)
        title = f"{network.name}: {count} layer{'s' * (count != '1')}, {different} distinct, {gflop} GFLOP"
        title += f", not counting {left_out} left out" if left_out else ""
        print("\n" * bool(index) + terminal_text(title), file=file)
        rows = [("count", "layer", "output", "MFLOP", "name")]
        for layer in distinct(network.layers):
            output, mflop = f"{layer.out_height}x{layer.out_width}", f"{layer.operations / 1e6:,.2f}"
            rows.append((str(layer.count), layer.describe(), output, mflop, terminal_text(layer.name)))
        _write_columns(rows, "><>>", file)
        for skipped in network.skipped:
            times = f" ({skipped.count} times)" if skipped.count > 1 else ""
            print(terminal_text(f"left out as {skipped.reason}: {skipped.name}{times}"), file=file)


def _totals(network: Network) -> tuple[str, str, str]:
    count = sum(layer.count for layer in network.layers)
    operations = sum(layer.count * layer.operations for layer in network.layers)
    return str(count), str(len(set(network.layers))), f"{operations / 1e9:.3f}"


def _write_columns(rows: Sequence[Sequence[str]], alignments: str, file: TextIO) -> None:
    """Every column but the last, which may be long, is padded."""
    formats = [f"{side}{max(len(row[at]) for row in rows)}" for at, side in enumerate(alignments)]
    for row in rows:
        print("  ".join([*map(format, row, formats), row[-1]]).rstrip(), file=file)
