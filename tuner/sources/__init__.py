"""Where layers come from: built-in sets, tables, logs and models."""

from tuner.sources.load import layers_from_torch, load_networks, read_layers

__all__ = ["layers_from_torch", "load_networks", "read_layers"]
