"""Commits to SQLite through its own driver.

SQLAlchemy still writes each statement, once. Running them through it took longer than the sync.
"""

import sqlite3
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Engine
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError

_DIALECT = sqlite.dialect(paramstyle="named")


class DirectWriter:
    """For one thread at a time."""

    def __init__(self, engine: Engine) -> None:
        self._connection = engine.raw_connection()

    def commit(self, writes: Sequence[tuple[Any, Sequence[Mapping[str, Any]]]]) -> None:
        database = self._connection.driver_connection
        assert database
        try:
            with database:
                database.execute("BEGIN")
                for statement, rows in writes:
                    database.executemany(_as_text(statement, tuple(rows[0])), rows)
        except sqlite3.Error as error:
            raise DBAPIError(None, None, error) from None

    def close(self) -> None:
        self._connection.close()


@cache
def _as_text(statement: Any, columns: tuple[str, ...]) -> str:
    return str(statement.compile(dialect=_DIALECT, column_keys=list(columns)))
