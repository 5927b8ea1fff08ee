"""How many times each job has been continued after its time limit."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column(
        "jobs", sa.Column("continues_used", sa.Integer, nullable=False, server_default="0")
    )
