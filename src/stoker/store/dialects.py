"""What SQLite and PostgreSQL spell differently."""

from typing import TYPE_CHECKING

from sqlalchemy import Table
from sqlalchemy.dialects import sqlite

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql


def insert_into(table: Table, on_postgres: bool) -> "sqlite.Insert | postgresql.Insert":
    """One that can say what to do on a conflict."""
    if not on_postgres:
        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql  # Late, since it takes 3 MB.

    return postgresql.insert(table)
