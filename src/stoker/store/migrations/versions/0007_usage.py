"""A usage record for each attempt that has ended, and their totals by the hour."""

import json
from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_REPEATS = sa.text("number > 1")
_KEYS = ("hour", "user", "queue_id", "pool_id")
_SUMS = ("records", "jobs", "held_s", "measured_s", "busy_s", "cost", "priced")
_ENDED = sa.text(
    'SELECT attempts.*, jobs.queue_id, submissions."user" FROM attempts'
    " JOIN jobs ON jobs.id = attempts.job_id"
    " JOIN submissions ON submissions.id = jobs.submission_id"
    " WHERE attempts.started_at IS NOT NULL AND attempts.ended_at IS NOT NULL"
    " AND attempts.id > :after ORDER BY attempts.id LIMIT 5000"
)


def upgrade() -> None:
    records, hours = _create_records(), _create_hours()
    database, after = op.get_bind(), ""
    sums: defaultdict[tuple[Any, ...], list[float]] = defaultdict(lambda: [0] * len(_SUMS))
    while attempts := database.execute(_ENDED, {"after": after}).mappings().all():
        rows, after = list(map(_record, attempts)), attempts[-1]["id"]
        database.execute(records.insert(), rows)
        for row in rows:
            key = (int(row["ended_at"] // 3600), row["user"], row["queue_id"], row["pool_id"])
            sums[key] = [a + b for a, b in zip(sums[key], _totals(row), strict=True)]
    if totals := [dict(zip(_KEYS + _SUMS, (*k, *v), strict=True)) for k, v in sums.items()]:
        database.execute(hours.insert(), totals)


def _create_records() -> sa.Table:
    figures = ("assigned_at", "started_at", "ended_at", "held_gpus", "measured_gpus", "busy_gpus")
    table = op.create_table(
        "usage_records",
        sa.Column("job_id", sa.Integer, sa.ForeignKey("jobs.id"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("queue_id", sa.Integer, nullable=False),
        sa.Column("pool_id", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in figures),
        sa.Column("hourly_cost", sa.Double),
    )
    op.create_index("usage_by_end", table.name, ["ended_at", "assigned_at"])
    op.create_index(
        "usage_of_repeats", table.name, ["job_id"], sqlite_where=_REPEATS, postgresql_where=_REPEATS
    )
    return table


def _create_hours() -> sa.Table:
    return op.create_table(
        "usage_hours",
        sa.Column("hour", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("user", sa.Text, primary_key=True),
        sa.Column("queue_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("pool_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("records", sa.Integer, nullable=False),
        sa.Column("jobs", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in _SUMS[2:6]),
        sa.Column("priced", sa.Integer, nullable=False),
    )


def _record(attempt: Any) -> dict[str, Any]:
    usage, gpus = json.loads(attempt["usage_json"]), len(json.loads(attempt["gpu_uuids_json"]))
    ran_s, util = attempt["ended_at"] - attempt["started_at"], usage.get("gpu_util_mean")
    part = max(0.0, 1 - (usage.get("unmeasured_s") or 0) / ran_s) if ran_s > 0 else 1.0
    busy, seen = (0.0, 0.0) if util is None else (util / 100, part)
    booked, card = attempt["vram_bytes"], attempt["card_bytes"]
    held = gpus * max(booked / card if booked and card else 1.0, busy)
    copied = ("job_id", "number", "user", "queue_id", "assigned_at", "started_at", "ended_at")
    return {name: attempt[name] for name in (*copied, "hourly_cost")} | {
        "pool_id": attempt["pool_id"] or 0,
        "held_gpus": held,
        "measured_gpus": held * seen,
        "busy_gpus": gpus * seen * busy,
    }


def _totals(row: dict[str, Any]) -> list[float]:
    ran_s, price = row["ended_at"] - row["started_at"], row["hourly_cost"]
    seconds = [row[name] * ran_s for name in ("held_gpus", "measured_gpus", "busy_gpus")]
    cost = (price or 0.0) * (row["ended_at"] - row["assigned_at"]) / 3600
    return [1, int(row["number"] == 1), *seconds, cost, int(price is not None)]
