"""Refuses to build a checkout without its symbolic links. The settings are all in pyproject.toml."""

import sys
from importlib import import_module
from pathlib import Path

from setuptools import setup

sys.path.insert(0, str(Path(__file__).parent))
try:
    import_module("tuner")
except ImportError as error:
    raise SystemExit(f"error: {error}") from None

setup()
