"""The tables. A change here needs a migration in migrations/versions/ and a new `REVISION`.

Row ids mean nothing outside their database. Trials and rounds have UUIDs, devices and problems have natural
keys, and nothing is ordered by the clock, which many boards lose when they are switched off.
"""

import json
import math
from typing import Any

import sqlalchemy as sa

from tuner.kernels.core.layer import SHAPE_COLUMNS

REVISION = "0006"
VERSION_TABLE = "tuner_version"  # under Alembic's usual name, an Optuna study would pass for ours


class Measure(sa.TypeDecorator[float]):
    """NaN is stored as infinity. SQLite would make it NULL, which reads as "no error was seen"."""

    impl = sa.Double
    cache_ok = True

    def process_bind_param(self, value: float | None, dialect: sa.Dialect) -> float | None:
        return None if value is None else math.inf if math.isnan(value) else float(value)


class Count(sa.TypeDecorator[int]):
    """SQLite would store a NumPy integer as a blob."""

    impl = sa.BigInteger
    cache_ok = True

    def process_bind_param(self, value: int | None, dialect: sa.Dialect) -> int | None:
        return None if value is None else min(int(value), 2**63 - 1)


class Words(sa.TypeDecorator[str]):
    """File names and build logs may hold NULs and lone surrogates, which databases refuse."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\0", "").encode(errors="backslashreplace").decode()


class Document(sa.TypeDecorator[Any]):
    """JSON is kept as text, so that key order and infinities survive in every database."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str:
        return json.dumps(value, separators=(",", ":"), default=lambda numpy_scalar: numpy_scalar.item())

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        return json.loads(value)


def _id() -> sa.Column[int]:
    return sa.Column("id", sa.Integer, primary_key=True)


def _required(name: str, kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, **options)


def _link(noun: str, **options: Any) -> sa.Column[int]:
    return _required(f"{noun}_id", sa.ForeignKey(f"{noun}s.id"), **options)


def _outcome() -> list[sa.Column[Any]]:
    return [
        _required("status", Words),
        _required("message", Words),
        *(sa.Column(name, Measure) for name in ("time_us", "spread_us", "error", "peak_error")),
        *(sa.Column(name, Measure) for name in ("device_us", "device_spread_us", "gpu_mhz")),
        _required("stage_times_us", Document),
    ]


metadata = sa.MetaData()

devices = sa.Table(
    "devices",
    metadata,
    _id(),
    _required("name", Words),
    _required("vendor", Words),
    _required("compute_units", Count),
    _required("driver", Words),
    _required("target", Document),
    _required("last_use", Count),  # of one model's drivers, the one with the highest is the present one
    _required("ceilings", Document, server_default="{}"),  # its peak rates
    sa.UniqueConstraint("name", "vendor", "compute_units", "driver", name="device_identity"),
)

problems = sa.Table(
    "problems",
    metadata,
    _id(),
    _required("kind", Words),  # "layer", or a kind of step
    _required("key", Words),
    _required("spec", Document),  # of a step; a layer has a row in `layers` instead
    sa.UniqueConstraint("key", name="problem_key"),
)

layers = sa.Table(
    "layers",
    metadata,
    sa.Column("id", sa.ForeignKey("problems.id"), primary_key=True, autoincrement=False),
    *(_required(name, sa.Integer) for name in SHAPE_COLUMNS),
    _required("dtype", Words),
    _required("layout", Words),
    _required("bias", sa.Boolean),
    _required("activation", Words),  # empty for none
)

networks = sa.Table(
    "networks",
    metadata,
    _id(),
    _required("name", Words),
    _required("skipped", Document),
    sa.UniqueConstraint("name", name="network_name"),
)

network_layers = sa.Table(
    "network_layers",
    metadata,
    _link("network", primary_key=True),
    _required("position", sa.Integer, primary_key=True),
    _link("problem"),
    _required("name", Words),
    _required("count", Count),
    _required("tiles", Words),
)

trials = sa.Table(
    "trials",
    metadata,
    _id(),
    _required("uuid", Words),
    _link("device"),
    _link("problem"),
    _required("method", Words),
    _required("params", Document),
    _required("plan_hash", Words),
    _required("code_hash", Words),
    _required("workspace_bytes", Count),
    _required("operations", Count),
    _required("is_default", sa.Boolean),
    _required("cropped", sa.Boolean),
    _required("host", Words),
    _required("unit", Words),
    *_outcome(),
    _required("stored_at", sa.Double),  # Unix time
    _required("origin", Words, server_default=""),
    sa.UniqueConstraint("uuid", name="trial_uuid"),
    sa.Index("trials_of_search", "device_id", "problem_id", "method", "is_default"),
)

rounds = sa.Table(
    "rounds",
    metadata,
    _id(),  # the highest of a device and problem is the current round
    _required("uuid", Words),
    _link("device"),
    _link("problem"),
    _required("stored_at", sa.Double),
    sa.UniqueConstraint("uuid", name="round_uuid"),
    sa.Index("rounds_of_layer", "device_id", "problem_id"),
)

finalists = sa.Table(
    "finalists",
    metadata,
    _link("round", primary_key=True),
    _required("position", sa.Integer, primary_key=True),
    _link("trial"),
    *_outcome(),
    _required("host", Words, server_default=""),
    _required("unit", Words, server_default=""),
)

running = sa.Table(
    "running",
    metadata,
    _required("host", Words, primary_key=True),
    _required("unit", Words, primary_key=True),
    _link("device"),
    _required("trial_uuid", Words),
    _required("trial", Document),
    _required("boot_id", Words),
)

imported_times = sa.Table(
    "imported_times",
    metadata,
    _link("device", primary_key=True),
    _link("problem", primary_key=True),
    _required("method", Words, primary_key=True),
    _required("time_us", sa.Double),
    _required("origin", Words, server_default=""),
    _required("params", Document, server_default="{}"),
)

own_methods = sa.Table(
    "own_methods",
    metadata,
    _link("device", primary_key=True),
    _required("name", Words, primary_key=True),
    _required("file", Words),  # only ever shown, so that the user can name it
    _required("applies", Document),  # the conditions that an import declared
)

model_timings = sa.Table(
    "model_timings",
    metadata,
    _link("device", primary_key=True),
    _required("key", Words, primary_key=True),
    _required("limits", Document, primary_key=True),
    _required("timing", Document),
)

rules = sa.Table(
    "rules",
    metadata,
    _link("device", primary_key=True),
    _required("fast_math", sa.Boolean, primary_key=True),
    _required("trees", Document),
)
