"""Keep each result's time on the device. Earlier results have none."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for table in ("trials", "finalists"):
        for column in ("device_us", "device_spread_us"):
            op.add_column(table, sa.Column(column, sa.Double))
