"""The worker that may start a job unasked, and attempts that have left their GPUs."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("pledged_to", sa.Text))
    released = sa.Column("is_released", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("attempts", released)
