"""Looks two layers up in a table, with no device.

tuner export -o table.json
python examples/lookup.py table.json
"""

import sys

from tuner import Layer, Table

table = Table.load(sys.argv[1])
print(f"Results of {table.target.name}")
for layer in (
    Layer(height=56, width=56, in_channels=64, out_channels=64, kernel=(3, 3), padding=(1, 1, 1, 1)),
    Layer(height=60, width=80, in_channels=96, out_channels=24, kernel=(1, 1)),
):
    choice = table.lookup(layer)
    print(f"{layer.describe()}: {choice.method} ({choice.source})")
