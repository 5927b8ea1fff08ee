"""The words that each job of a sweep is found by, and the renamed queues that a worker keeps."""

import json
import re

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_PLACEHOLDER = re.compile(r"(?<!\$)\{([^{}\n]+)\}")
_SWEEPS = sa.text(
    "SELECT id, spec_json FROM submissions WHERE id IN"
    " (SELECT submission_id FROM jobs WHERE parameters_json IS NOT NULL)"
)
_MEMBERS = sa.text("SELECT id, parameters_json FROM jobs WHERE submission_id = :id")
_RENAME = sa.text("UPDATE submissions SET words = :words WHERE id = :id")
_FILL = sa.text("UPDATE jobs SET words = :words WHERE id = :id")


def upgrade() -> None:
    op.add_column(
        "workers", sa.Column("kept_queues_json", sa.Text, nullable=False, server_default="{}")
    )
    op.add_column("jobs", sa.Column("words", sa.Text))
    database = op.get_bind()
    for sweep in database.execute(_SWEEPS).all():
        spec = json.loads(sweep.spec_json)
        words = " ".join([spec["name"], *spec["command"]]).split()
        template: str | None = " ".join(word for word in words if "{" in word or "}" in word)
        if spec.get("sweep") == "lines":  # Its command is only its first job's.
            template = None
            database.execute(_RENAME, {"id": sweep.id, "words": _searchable(spec["name"])})
        rows = [
            {"id": job.id, "words": _words(template, json.loads(job.parameters_json))}
            for job in database.execute(_MEMBERS, {"id": sweep.id}).all()
        ]
        database.execute(_FILL, rows)


def _words(template: str | None, values: dict[str, str]) -> str:
    if template is None:
        return _searchable(values["line"])
    filled = _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), template)
    return _searchable(" ".join([filled, *map("=".join, values.items())]))


def _searchable(text: str) -> str:
    return text[:2000].lower().encode(errors="replace").decode()
