"""Keep what is known of users' own methods, and the parameters of imported times."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("imported_times", sa.Column("params", sa.Text, nullable=False, server_default="{}"))
    op.create_table(
        "own_methods",
        sa.Column("device_id", sa.Integer, sa.ForeignKey("devices.id"), primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("file", sa.Text, nullable=False),
        sa.Column("applies", sa.Text, nullable=False),
    )
