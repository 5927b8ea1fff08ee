"""Ranges of jobs, a job's own changes to its spec, and constraints on its state."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_RANGES = sa.text("size > 1")


def upgrade() -> None:
    with op.batch_alter_table("jobs") as jobs:
        jobs.add_column(sa.Column("size", sa.Integer, nullable=False, server_default="1"))
        jobs.add_column(sa.Column("index_step", sa.BigInteger, nullable=False, server_default="1"))
        jobs.add_column(sa.Column("overrides_json", sa.Text))
        jobs.add_column(sa.Column("defaults_json", sa.Text))
        jobs.add_column(sa.Column("revision", sa.Integer, nullable=False, server_default="0"))
        jobs.create_check_constraint(
            "state_is_valid",
            "state IN ('queued', 'held') AND attempt_id IS NULL AND ended_at IS NULL"
            " OR state IN ('starting', 'running', 'stopping')"
            " AND attempt_id IS NOT NULL AND ended_at IS NULL"
            " OR state IN ('succeeded', 'failed', 'cancelled') AND ended_at IS NOT NULL",
        )
        jobs.create_check_constraint(
            "failure_has_reason", "(reason_json IS NOT NULL) = (state IN ('failed', 'cancelled'))"
        )
        jobs.create_check_constraint(
            "range_was_never_offered", "size = 1 OR size > 1 AND offers = 0"
        )
    op.add_column("events", sa.Column("size", sa.Integer, nullable=False, server_default="1"))
    for name, table, first in (
        ("job_ranges", "jobs", "id"),
        ("events_of_ranges", "events", "job_id"),
    ):
        op.create_index(
            name, table, [first, "size"], sqlite_where=_RANGES, postgresql_where=_RANGES
        )
