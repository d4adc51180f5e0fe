"""What `--method` and `methods=` take. Code is run only from a file that the user names here."""

import os
import runpy
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from tuner.errors import InputError
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.kernels.own.definition import ALL
from tuner.kernels.own.kernel_method import KernelMethod

Named = str | os.PathLike[str] | KernelMethod


def method_names(given: Named | Iterable[Named]) -> list[str]:
    """Loads each file and `KernelMethod`, so that its names can be used. `all` gives our five."""
    names: list[str] = []
    for one in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        if isinstance(one, KernelMethod):
            names.append(one.register())
        elif is_file(one):
            names += load(Path(one).expanduser())
        else:
            names += METHOD_NAMES if str(one).lower() == ALL else [one]  # type: ignore[list-item]
    return list(dict.fromkeys(names))


def is_file(given: object) -> bool:
    return isinstance(given, os.PathLike) or (isinstance(given, str) and given.lower().endswith(".py"))


def load(path: Path) -> list[str]:
    """Runs the file as Python would, so it can import its neighbours."""
    if not path.is_file():
        raise InputError(f"there is no file of methods {path}")
    folder = str(path.absolute().parent)
    sys.path.insert(0, folder)
    try:
        listed = runpy.run_path(str(path), run_name="tuner_methods").get("METHODS")
    except (Exception, SystemExit) as error:
        lines = [one.lineno for one in traceback.extract_tb(error.__traceback__) if one.filename == str(path)]
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(":".join([str(path), *map(str, lines[-1:]), f" {cause}"])) from error
    finally:
        sys.path.remove(folder)
    if not (isinstance(listed, list | tuple) and listed and all(isinstance(m, KernelMethod) for m in listed)):
        raise InputError(f"{path} must list its KernelMethod objects, as in METHODS = [mine]")
    names = [method.register(path) for method in listed]
    if len(set(names)) < len(names):
        raise InputError(f"{path} has two methods of one name")
    return names
