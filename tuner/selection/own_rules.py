"""Reads a user's own way of choosing methods, so that it can be scored like ours."""

import inspect
import runpy
from collections.abc import Iterable
from pathlib import Path

from tuner.errors import InputError
from tuner.kernels.core.layer import Layer, one_of
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.selection.scoring import Chooser

FUNCTION = "select_method"


def python_rule(path: Path) -> Chooser:
    """Runs the file, and takes its `select_method(layer)`, or else its only public function."""
    if not path.is_file():
        raise InputError(f"there is no rule file {path}")
    try:
        names = runpy.run_path(str(path), run_name="tuner_rule")
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} does not run: {_one_line(error)}") from error
    own = [
        value
        for name, value in names.items()
        if inspect.isfunction(value) and value.__module__ == "tuner_rule" and not name.startswith("_")
    ]
    function = names.get(FUNCTION) or (own[0] if len(own) == 1 else None)
    if function is None:
        raise InputError(f"{path} must define {FUNCTION}(layer), which returns a method's name")

    def choose(layer: Layer) -> str | None:
        try:
            return function(layer)  # type: ignore[no-any-return]
        except (Exception, SystemExit) as error:
            raise InputError(f"{path} fails on {layer.describe()}: {_one_line(error)}") from error

    return choose


def listed_rule(path: Path, choices: Iterable[tuple[int, Layer, str]]) -> Chooser:
    """Makes a rule of (line, layer, method). It has no pick for a layer that it does not list."""
    methods: dict[Layer, str] = {}
    for line, layer, method in choices:
        if not method:
            raise InputError(f"{path}, line {line}: the method is missing")
        if methods.setdefault(layer, method) != method:
            raise InputError(f"{path}, line {line}: an earlier line gives this layer {methods[layer]!r}")
    return methods.get


def checked(name: str, choose: Chooser, measured: Iterable[str]) -> Chooser:
    """A misspelt method would otherwise pass for one that cannot run."""
    known = list(dict.fromkeys([*METHOD_NAMES, "indirect", *measured]))

    def choose_known(layer: Layer) -> str | None:
        pick = choose(layer)
        try:
            return None if pick is None else one_of("method", pick, known)
        except InputError as error:
            raise InputError(f"{name}, on {layer.describe()}: {error}") from error

    return choose_known


def _one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())
