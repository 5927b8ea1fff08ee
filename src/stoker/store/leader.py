"""Choosing the one server that may write to a PostgreSQL database.

An advisory lock elects, but it does not fence: a leader that was frozen can wake up unaware that
it has lost the lock. So the winner also raises the epoch, and every commit checks it.
"""

from contextlib import suppress

from sqlalchemy import Connection, select, text
from sqlalchemy.exc import DBAPIError

from stoker.store.database import cannot_open, connect
from stoker.store.schema import deployment

BEAT_S = 1.0
# PostgreSQL itself drops a leader that has been silent this long, which frees the lock.
SILENCE = "5s"
_LOCK = text(f"SELECT pg_try_advisory_lock({int.from_bytes(b'stoker')})")


class Election:
    """Elects the leading server, by an advisory lock. Use it from one thread at a time."""

    def __init__(self, location: str) -> None:
        self._engine = connect(location).execution_options(isolation_level="AUTOCOMMIT")
        self._connection: Connection | None = None
        self._has_lock = False
        try:
            self._open()
        except DBAPIError as error:
            raise cannot_open(location, error) from None

    def hold(self) -> bool:
        """Takes the lock if it is free, or keeps it. Call this every `BEAT_S`."""
        try:
            connection = self._open()
            self._has_lock = bool(
                connection.scalar(text("SELECT true") if self._has_lock else _LOCK)
            )
        except DBAPIError:
            self.resign()
        return self._has_lock

    def is_superseded(self, epoch: int) -> bool:
        """False while the database cannot be asked."""
        try:
            return bool(self._open().scalar(select(deployment.c.epoch)) != epoch)
        except DBAPIError:
            self.resign()
            return False

    def resign(self) -> None:
        connection, self._connection, self._has_lock = self._connection, None, False
        if connection:
            with suppress(DBAPIError):
                connection.invalidate()

    def _open(self) -> Connection:
        if self._connection is None:
            self._connection = self._engine.connect()
            self._connection.execute(text(f"SET idle_session_timeout = '{SILENCE}'"))
        return self._connection
