"""Where layers come from: built-in sets, tables, logs and models."""

from tuner.sources.load import load_networks, read_layers

__all__ = ["load_networks", "read_layers"]
