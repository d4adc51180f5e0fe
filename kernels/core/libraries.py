"""Finds the folders of tuner/libraries/, whose opening says what each must hold."""

from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from tuner.kernels.core.layer import one_of

_PACKAGE = Path(__file__).parents[2]  # not resolved, so that it stays on this side of the link in tuner/


@cache
def library_names() -> tuple[str, ...]:
    return tuple(sorted(path.parent.name for path in _PACKAGE.glob("libraries/*/methods.py")))


def library_module(library: str, name: str) -> ModuleType:
    """A database or a table may name the library, so only the package's own folders are taken."""
    return import_module(f"tuner.libraries.{one_of('library', library, library_names())}.{name}")
