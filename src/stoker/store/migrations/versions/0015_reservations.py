"""Reservations, and why a worker or a GPU is drained."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "reservations",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("reservation_json", sa.Text, nullable=False),
    )
    reasons = sa.Column("drain_reasons_json", sa.Text, nullable=False, server_default="{}")
    op.add_column("workers", reasons)
