"""Pledged jobs, attempts that have left their GPUs, and what is known of sharing a card."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("pledged_to", sa.Text))
    released = sa.Column("is_released", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("attempts", released)
    op.create_table(
        "crowdings",
        sa.Column("user", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("crowding_json", sa.Text, nullable=False),
    )
