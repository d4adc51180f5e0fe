"""A short sweep, whose table could ship with the package."""

import tempfile
from pathlib import Path

from tuner.db.store import Store
from tuner.device.discovery.self_test import with_proven_features
from tuner.device.listing import Device
from tuner.kernels.core.network import Network
from tuner.sources.load import read_layers
from tuner.sweep.settings import Settings
from tuner.table.table import Table
from tuner.tuning import sweep

# They fit a small board, and between them have most kinds of layer.
_SETS = ("resnet50", "mobilenet-v2")
_DTYPES = ("f16", "f32", "qasymm8_signed")


def tuned_table(device: Device, time_s: float) -> Table:
    """It has a database of its own, so that none of the user's layers can reach the table."""
    networks = [
        Network(f"{name} {dtype}", tuple(read_layers(name, dtype=dtype)))
        for name in _SETS
        for dtype in _DTYPES
    ]
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder, "tuner.db"), create=True) as store:
        return sweep(
            networks, with_proven_features(device), store, Settings(time_s=time_s), progress=True
        ).table
