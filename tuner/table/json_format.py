"""Writes and reads a table's JSON, which docs/formats.md describes."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

from tuner.db.model_timing import ModelTiming
from tuner.db.network_names import network_labels
from tuner.errors import InputError
from tuner.kernels.choosing.conditions import OwnMethod, OwnMethods, joined, like
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.problem import StepProblem
from tuner.kernels.core.target import Target
from tuner.paths import file_label
from tuner.table.choice import Choice
from tuner.table.contents import TableContents
from tuner.table.rule import rule_from_data, rule_to_data

FORMAT = "tuner-table"
VERSION = 1

_HEAD_BYTES = 32 << 20  # a larger file is read on only if it has named our format by then
_RESULT: dict[str, Any] = {
    "method": str,
    "params": dict,
    "time_us": int | float,
    "plan_hash": str,
    "stale": bool,
}
_LATER = ("device_us", "spread_us", "device_spread_us")  # which the first release lacks
_RESULT_VALUES = itemgetter(*_RESULT)
_PARAMETER_TYPES = {int, str}
_T = TypeVar("_T")


def write(table: TableContents) -> str:
    """Writes one line an entry, so that two tables compare well line by line."""
    own = {name: asdict(one) | {"file": file_label(one.file)} for name, one in table.own.items()}
    head = {
        "format": FORMAT,
        "version": VERSION,
        "device": asdict(table.target),
        "limits": asdict(table.limits),
        "methods": table.methods,
        **({"own_methods": own} if own else {}),
        "code_hash": table.code_hash,
        "rule": rule_to_data(table.rule),
    }
    entries = (
        {
            "layer": layer.to_columns(),
            **({"networks": table.networks[layer]} if layer in table.networks else {}),
            "results": _results(choices),
        }
        for layer, choices in table.measured.items()
    )
    steps = ({"step": step.to_data(), "results": _results(choices)} for step, choices in table.steps.items())
    labels = network_labels([one.name for one in table.models.values()])
    models = (one.to_data() | {"name": labels[one.name]} for one in table.models.values())
    lists = {"entries": entries, "steps": steps, "models": models}
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in head.items()]
    for key, items in lists.items():
        if (texts := [json.dumps(one, separators=(",", ":")) for one in items]) or key == "entries":
            lines.append(f'"{key}": [\n' + ",\n".join(texts) + "\n]")
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _results(choices: Sequence[Choice]) -> list[dict[str, Any]]:
    return [{key: getattr(one, key) for key in (*_RESULT, *_LATER)} for one in choices]


def read(path: Path) -> dict[str, Any]:
    """Returns the fields of a `Table`. Unknown keys are ignored, so a release may add some."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            plausible = len(head) < _HEAD_BYTES or f'"{FORMAT}"'.encode() in head
            data = json.loads(head + file.read()) if plausible else None
    except OSError as error:
        raise InputError(f"cannot read the table {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not a table from `tuner export`: {error}") from error
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise InputError(f"{path} is not a table from `tuner export --format json`")
    version = data.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{path} has the newer format version {version}; this release of tuner reads up to {VERSION}"
        )
    try:
        _checked(data, "version", int)
        target, entries = _record(Target, data["device"]), _checked(data, "entries", list)
        measured = [(Layer.from_columns(one["layer"]), _choices(one)) for one in entries]
        models = map(ModelTiming.from_data, data.get("models", ()))
        return {
            "target": target,
            "limits": _record(Limits, data["limits"]),
            "measured": dict(measured),
            "steps": {StepProblem.from_data(one["step"]): _choices(one) for one in data.get("steps", ())},
            "models": {one.key: one for one in models},
            "own": _own_methods(data, measured if target.imported else ()),
            "networks": {
                layer: _texts(entry, "networks")
                for (layer, _), entry in zip(measured, entries, strict=True)
                if "networks" in entry
            },
            "rule": rule_from_data(data["rule"]),
            "methods": tuple(_checked(data, "methods", list)),
            "code_hash": _checked(data, "code_hash", str),
        }
    except KeyError as error:
        raise InputError(f"{path} is damaged: {error} is missing") from error
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def _own_methods(data: Mapping[str, Any], imported: Iterable[tuple[Layer, Sequence[Choice]]]) -> OwnMethods:
    """The first release's imported tables do not say where a method applies, but show where it ran."""
    if "own_methods" not in data:
        seen = [{one.method: OwnMethod("", (like(layer),))} for layer, found in imported for one in found]
        return joined(seen)
    own = {
        name: OwnMethod(_checked(one, "file", str), _texts(one, "applies"))
        for name, one in data["own_methods"].items()
    }
    for one in own.values():
        _ = one.alternatives  # damaged conditions are found now
    return own


def _texts(data: Mapping[str, Any], key: str) -> tuple[str, ...]:
    if not all(isinstance(one, str) for one in _checked(data, key, list)):
        raise TypeError(f"{key} must be a list of texts")
    return tuple(data[key])


def _choices(data: Mapping[str, Any]) -> tuple[Choice, ...]:
    choices = tuple(map(_choice, data["results"]))
    if not choices:
        raise ValueError("an entry has no results")
    return choices


def _choice(result: Mapping[str, Any]) -> Choice:
    """A table has thousands of these values, so only a failed check goes through them one by one."""
    values = method, params, time_us, plan_hash, stale = _RESULT_VALUES(result)
    if not all(map(isinstance, values, _RESULT.values())):
        for key, kind in _RESULT.items():
            _checked(result, key, kind)
    if not _PARAMETER_TYPES.issuperset(map(type, params.values())):
        for name in params:
            _checked(params, name, int | str)
    later = {key: _checked(result, key, int | float) for key in _LATER if result.get(key) is not None}
    return Choice(method=method, params=params, time_us=time_us, plan_hash=plan_hash, stale=stale, **later)


def _record(cls: type[_T], data: Mapping[str, Any]) -> _T:
    """Makes a dataclass whose values each have the type of their default, where that is not None."""
    values = {}
    for field in fields(cls):  # type: ignore[arg-type]
        if field.name in data.keys():  # noqa: SIM118 (a list or a string is no record)
            kind = object if field.default is None else list if isinstance(field.default, tuple) else None
            values[field.name] = _checked(data, field.name, kind or type(field.default))
    return cls(**values)


def _checked(data: Mapping[str, Any], key: str, kind: Any) -> Any:
    if not isinstance(data[key], kind):
        raise TypeError(f"{key} cannot be {data[key]!r:.40}")
    return data[key]
