"""What each live attempt holds and whether it is to stop, and room for more placements."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_LIVE = sa.text(
    "SELECT attempts.id, jobs.cancel_requested, submissions.spec_json FROM attempts"
    " JOIN jobs ON jobs.id = attempts.job_id"
    " JOIN submissions ON submissions.id = jobs.submission_id WHERE attempts.ended_at IS NULL"
)
_FILL = sa.text(
    "UPDATE attempts SET millicpus = :millicpus, memory_bytes = :memory, stop_json = :stop"
    " WHERE id = :id"
)


def upgrade() -> None:
    for name in ("millicpus", "memory_bytes"):
        op.add_column(
            "attempts", sa.Column(name, sa.BigInteger, nullable=False, server_default="0")
        )
    for name in ("stop_json", "other_placements_json"):
        op.add_column("attempts", sa.Column(name, sa.Text))
    database = op.get_bind()
    for row in database.execute(_LIVE).all():
        request = json.loads(row.spec_json)["request"]
        cpus = request.get("cpus") or (0 if request.get("gpus") else 1)
        values = {
            "id": row.id,
            "millicpus": round(cpus * 1000),
            "memory": request.get("memory_bytes") or 0,
            "stop": '{"cause": "cancel"}' if row.cancel_requested else None,
        }
        database.execute(_FILL, values)
