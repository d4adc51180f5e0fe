"""Create the first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_SHAPE = (
    "batch height width in_channels out_channels kernel_h kernel_w stride_h stride_w "
    "pad_top pad_bottom pad_left pad_right dilation_h dilation_w groups"
)


def _columns(kind: Any, names: str, nullable: bool = False) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=nullable) for name in names.split()]


def _links(nouns: str) -> list[sa.Column[int]]:
    return [
        sa.Column(f"{noun}_id", sa.Integer, sa.ForeignKey(f"{noun}s.id"), nullable=False)
        for noun in nouns.split()
    ]


def _outcome() -> list[sa.Column[Any]]:
    return [
        *_columns(sa.Text, "status message"),
        *_columns(sa.Double, "time_us spread_us error peak_error", nullable=True),
        *_columns(sa.Text, "stage_times_us"),
    ]


def _create(name: str, key: str, *items: sa.schema.SchemaItem) -> None:
    own_id = _columns(sa.Integer, "id") if key == "id" else []
    op.create_table(name, *own_id, *items, sa.PrimaryKeyConstraint(*key.split()))


def upgrade() -> None:
    _create(
        "devices",
        "id",
        *_columns(sa.Text, "name vendor driver target"),
        *_columns(sa.BigInteger, "compute_units last_use"),
        sa.UniqueConstraint("name", "vendor", "compute_units", "driver", name="device_identity"),
    )
    _create(
        "layers",
        "id",
        *_columns(sa.Integer, _SHAPE),
        *_columns(sa.Text, "dtype layout activation"),
        *_columns(sa.Boolean, "bias"),
        sa.UniqueConstraint(*_SHAPE.split(), "dtype", "layout", "bias", "activation", name="layer_identity"),
    )
    _create(
        "networks", "id", *_columns(sa.Text, "name skipped"), sa.UniqueConstraint("name", name="network_name")
    )
    _create(
        "network_layers",
        "network_id position",
        *_links("network layer"),
        *_columns(sa.Integer, "position"),
        *_columns(sa.Text, "name tiles"),
        *_columns(sa.BigInteger, "count"),
    )
    _create(
        "trials",
        "id",
        *_links("device layer"),
        *_columns(sa.Text, "uuid method params plan_hash code_hash host unit"),
        *_columns(sa.BigInteger, "workspace_bytes operations"),
        *_columns(sa.Boolean, "is_default cropped"),
        *_outcome(),
        *_columns(sa.Double, "stored_at"),
        sa.UniqueConstraint("uuid", name="trial_uuid"),
    )
    op.create_index("trials_of_search", "trials", ["device_id", "layer_id", "method", "is_default"])
    _create(
        "rounds",
        "id",
        *_links("device layer"),
        *_columns(sa.Text, "uuid"),
        *_columns(sa.Double, "stored_at"),
        sa.UniqueConstraint("uuid", name="round_uuid"),
    )
    op.create_index("rounds_of_layer", "rounds", ["device_id", "layer_id"])
    _create(
        "finalists",
        "round_id position",
        *_links("round trial"),
        *_columns(sa.Integer, "position"),
        *_outcome(),
    )
    _create(
        "running", "host unit", *_links("device"), *_columns(sa.Text, "host unit trial_uuid trial boot_id")
    )
    _create(
        "imported_times",
        "device_id layer_id method",
        *_links("device layer"),
        *_columns(sa.Text, "method"),
        *_columns(sa.Double, "time_us"),
    )
    _create(
        "rules",
        "device_id fast_math",
        *_links("device"),
        *_columns(sa.Boolean, "fast_math"),
        *_columns(sa.Text, "trees"),
    )
