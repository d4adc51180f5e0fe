"""Records as the values of table rows, and back."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from tuner.db import schema
from tuner.db.records import Finalist, Trial
from tuner.errors import Status
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.problem import Problem
from tuner.kernels.core.target import Target

StoredRow = Mapping[Any, Any]

DEVICE_KEY = ("name", "vendor", "compute_units", "driver")

_OUTCOME = [field.name for field in fields(Outcome)]
_TRIAL = [field.name for field in fields(Trial) if field.name not in ("problem", "outcome")]

# What `read_finalist` needs of a join of finalists and trials.
FINALIST_COLUMNS = (
    *schema.trials.c,
    *(schema.finalists.c[name].label(f"final_{name}") for name in (*_OUTCOME, "host", "unit")),
)


def device_key(target: Target) -> dict[str, Any]:
    return dict(zip(DEVICE_KEY, target.identity, strict=True))


def layer_values(layer: Layer) -> dict[str, Any]:
    return layer.to_columns() | {"activation": layer.activation or ""}


def problem_key(problem: Problem) -> dict[str, str]:
    return {
        "key": " ".join(map(str, layer_values(problem).values()))
        if isinstance(problem, Layer)
        else problem.key
    }


def outcome_values(outcome: Outcome) -> dict[str, Any]:
    values = {name: getattr(outcome, name) for name in _OUTCOME}
    return values | {"stage_times_us": dict(outcome.stage_times_us)}


def trial_values(trial: Trial) -> dict[str, Any]:
    values = {name: getattr(trial, name) for name in _TRIAL}
    return values | {"params": dict(trial.params)} | outcome_values(trial.outcome)


def finalist_values(finalist: Finalist) -> dict[str, Any]:
    return outcome_values(finalist.outcome) | {"host": finalist.host, "unit": finalist.unit}


def read_trial(row: StoredRow, problem: Problem) -> Trial:
    return Trial(problem=problem, outcome=_read_outcome(row), **{name: row[name] for name in _TRIAL})


def read_finalist(row: StoredRow, problem: Problem) -> Finalist:
    return Finalist(
        read_trial(row, problem), _read_outcome(row, "final_"), row["final_host"], row["final_unit"]
    )


def _read_outcome(row: StoredRow, prefix: str = "") -> Outcome:
    values = {name: row[prefix + name] for name in _OUTCOME}
    return Outcome(status=Status(values.pop("status")), **values)
