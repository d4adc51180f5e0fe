"""Keep the GPU's clock beside each time. Earlier results have none."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for table in ("trials", "finalists"):
        op.add_column(table, sa.Column("gpu_mhz", sa.Double))
