"""Projects, queues that are closed to others, and usage by project."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

_KEPT = 'hour, "user", queue_id, pool_id, records, jobs, held_s, measured_s, busy_s, cost, priced'


def upgrade() -> None:
    op.create_table(
        "projects",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("project_json", sa.Text, nullable=False),
    )
    for name in ("users_json", "projects_json"):
        op.add_column("queues", sa.Column(name, sa.Text, nullable=False, server_default="[]"))
    op.add_column("usage_records", sa.Column("project", sa.Text, nullable=False, server_default=""))
    _add_project_to_the_key_of_hours()


def _add_project_to_the_key_of_hours() -> None:
    op.create_table(
        "new_hours",
        sa.Column("hour", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("user", sa.Text, primary_key=True),
        sa.Column("queue_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("pool_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("project", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("records", "jobs")),
        *(
            sa.Column(n, sa.Double, nullable=False)
            for n in ("held_s", "measured_s", "busy_s", "cost")
        ),
        sa.Column("priced", sa.Integer, nullable=False),
    )
    op.execute(f"INSERT INTO new_hours ({_KEPT}, project) SELECT {_KEPT}, '' FROM usage_hours")
    op.drop_table("usage_hours")
    op.rename_table("new_hours", "usage_hours")
