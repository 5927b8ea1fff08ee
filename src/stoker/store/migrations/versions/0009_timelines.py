"""When each attempt's GPUs were busy. Earlier attempts count as evenly busy."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("attempts", sa.Column("timeline_json", sa.Text))
    op.add_column("attempts", sa.Column("seen_at", sa.Double))
    op.add_column("usage_records", sa.Column("timeline_json", sa.Text))
