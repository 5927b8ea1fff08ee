"""Paused jobs, and pre-emption."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    with op.batch_alter_table("jobs") as jobs:
        jobs.add_column(sa.Column("yielded_json", sa.Text))
        jobs.drop_constraint("state_is_valid", type_="check")
        jobs.create_check_constraint(
            "state_is_valid",
            "state IN ('queued', 'held') AND attempt_id IS NULL AND ended_at IS NULL"
            " OR state IN ('starting', 'running', 'paused', 'stopping')"
            " AND attempt_id IS NOT NULL AND ended_at IS NULL"
            " OR state IN ('succeeded', 'failed', 'cancelled') AND ended_at IS NOT NULL",
        )
    for table, column in (
        ("queues", sa.Column("preempt", sa.Text)),
        ("queues", sa.Column("short_time_s", sa.Double)),
        ("attempts", sa.Column("pause_json", sa.Text)),
        ("attempts", sa.Column("pause_orders", sa.Integer, nullable=False, server_default="0")),
        ("attempts", sa.Column("pauses_json", sa.Text)),
        ("attempts", sa.Column("paused_from_s", sa.Double)),
        ("attempts", sa.Column("short_s", sa.Double)),
        ("usage_records", sa.Column("pauses_json", sa.Text)),
    ):
        op.add_column(table, column)
