"""Refuses to build a checkout without its symbolic links. The settings are all in pyproject.toml."""

import runpy

from setuptools import setup

try:
    runpy.run_path("tuner/__init__.py")
except ImportError as error:
    raise SystemExit(f"error: {error}") from None

setup()
