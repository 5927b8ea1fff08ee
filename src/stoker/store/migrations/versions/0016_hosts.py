"""The hosts on which the server keeps a worker, over SSH."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.create_table(
        "hosts",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("host_json", sa.Text, nullable=False),
    )
