"""Let results belong to problems, of which layers are one kind, and keep the times of whole models."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_SHAPE = (
    *("batch", "height", "width", "in_channels", "out_channels", "kernel_h", "kernel_w", "stride_h"),
    *("stride_w", "pad_top", "pad_bottom", "pad_left", "pad_right", "dilation_h", "dilation_w", "groups"),
)
_TYPES = {
    **dict.fromkeys(_SHAPE, sa.Integer),
    "dtype": sa.Text,
    "layout": sa.Text,
    "bias": sa.Boolean,
    "activation": sa.Text,
}


def upgrade() -> None:
    """The old table is renamed, so that the ids and all references to them stay, and no trial is copied."""
    op.rename_table("layers", "problems")
    for table in ("network_layers", "trials", "rounds", "imported_times"):
        op.execute(f"ALTER TABLE {table} RENAME COLUMN layer_id TO problem_id")
    layers = op.create_table(
        "layers",
        sa.Column("id", sa.Integer, sa.ForeignKey("problems.id"), primary_key=True, autoincrement=False),
        *(sa.Column(name, kind, nullable=False) for name, kind in _TYPES.items()),
    )
    added = {"kind": "layer", "key": "", "spec": "{}"}
    for name in added:
        op.add_column("problems", sa.Column(name, sa.Text))
    old = sa.table("problems", *map(sa.column, ("id", *_TYPES, *added)))
    op.execute(layers.insert().from_select(list(layers.c), sa.select(*old.c["id", *_TYPES])))
    connection = op.get_bind()
    for row in connection.execute(sa.select(layers)).all():
        key = " ".join(map(str, row[1:]))
        connection.execute(old.update().where(old.c.id == row.id).values(added | {"key": key}))
    with op.batch_alter_table("problems") as problems:
        problems.drop_constraint("layer_identity", type_="unique")
        for name in _TYPES:
            problems.drop_column(name)
        for name in added:
            problems.alter_column(name, nullable=False)
        problems.create_unique_constraint("problem_key", ["key"])
    op.create_table(
        "model_timings",
        sa.Column("device_id", sa.Integer, sa.ForeignKey("devices.id"), primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("limits", sa.Text, primary_key=True),
        sa.Column("timing", sa.Text, nullable=False),
    )
