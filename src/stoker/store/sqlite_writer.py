"""Commits to SQLite through its own driver, and looks after its files.

SQLAlchemy still writes each statement, once. Running them through it took longer than the sync.
"""

import logging
import os
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import cache
from typing import Any

from sqlalchemy import Engine
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError

from stoker.logs.disks import free_bytes
from stoker.store.watching import FileWatch

log = logging.getLogger(__name__)

_DIALECT = sqlite.dialect(paramstyle="named")
_PAGE_BYTES = 4096
_MOST_RESERVED_PAGES, _FEWEST_RESERVED_PAGES = 2000, 200
_LAST_ID = (
    "SELECT max(last_expired_job_id,"
    " coalesce((SELECT id + size - 1 FROM jobs ORDER BY id DESC LIMIT 1), 0)) FROM deployment"
)


class SqliteWriter:
    """Use it from one thread at a time. Any thread may read `loss` and `is_disturbed`."""

    def __init__(self, engine: Engine, path: str) -> None:
        self._engine, self._path = engine, path
        self._connect()
        self._keeps_reserve = self._is_overwritten = self._has_tried_rescue = False
        self._rescued_to: str | None = None

    @property
    def loss(self) -> str | None:
        """What has become of the file, if it is no longer the one that was opened."""
        if self._files.database_is_in_place and not self._is_overwritten:
            return None
        rescue = f" All that it held is saved in {self._rescued_to}." if self._rescued_to else ""
        return (
            f"The database {self._path} was deleted, replaced or written over while the server "
            f"ran.{rescue} Restart the server (for the personal daemon: stoker daemon stop) with "
            "the right file in its place, or with none for an empty queue. Running jobs carry on."
        )

    @property
    def is_disturbed(self) -> bool:
        return self._files.was_written_by_another or not (
            self._files.database_is_in_place and self._files.companions_are_in_place
        )

    def commit(self, writes: Sequence[tuple[Any, Sequence[Mapping[str, Any]]]]) -> None:
        try:
            with self._database as database:
                database.execute("BEGIN")
                for statement, rows in writes:
                    database.executemany(_as_text(statement, tuple(rows[0])), rows)
        except sqlite3.Error as error:
            raise DBAPIError(None, None, error) from None
        finally:
            self._files.accept_contents()

    def keep_reserve(self) -> None:
        """Gives the write-ahead log its room now, and uses half, so a full disk leaves the rest."""
        self._keeps_reserve = True
        with suppress(OSError), open(self._files.log, "r+b") as file:
            within_reach = free_bytes(self._files.log) / 4 + os.fstat(file.fileno()).st_size / 2
            pages = int(min(_MOST_RESERVED_PAGES, within_reach / _PAGE_BYTES))
            if pages >= _FEWEST_RESERVED_PAGES:
                os.posix_fallocate(file.fileno(), 0, pages * _PAGE_BYTES)
                self._database.execute(f"PRAGMA wal_autocheckpoint = {pages // 2}")
        self._files.accept_contents()

    def see_to_files(self, last_job_id: int) -> None:
        """Saves what can be saved after a file was touched. `loss` then says whether to go on."""
        try:
            if not self._files.database_is_in_place:
                self._rescue()
            elif not self._files.companions_are_in_place:
                self._replace_log()
            elif self._files.was_written_by_another and not self._is_overwritten:
                self._is_overwritten = not self._is_sound(last_job_id)
                self._files.accept_contents()
        except sqlite3.Error as error:
            raise DBAPIError(None, None, error) from None

    def close(self) -> None:
        self._connection.close()

    def _connect(self) -> None:
        self._connection = self._engine.raw_connection()
        assert self._connection.driver_connection
        self._database: sqlite3.Connection = self._connection.driver_connection
        self._files = FileWatch(self._path)

    def _empty_log(self) -> None:
        is_busy, *_ = self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if is_busy:
            raise sqlite3.OperationalError("its write-ahead log is in use")

    def _rescue(self) -> None:
        """Saves a copy of a deleted database.

        It empties the log, or SQLite would apply it to a new file.
        """
        if self._has_tried_rescue:
            return
        self._has_tried_rescue, path = True, f"{self._path}.rescued-{os.urandom(2).hex()}"
        with suppress(sqlite3.Error):
            self._empty_log()
        with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as copy:
            self._database.backup(copy)
            self._rescued_to = path
        log.error("%s", self.loss)

    def _replace_log(self) -> None:
        """Moves the commits of a deleted, but still open, write-ahead log into the database."""
        log.warning("The write-ahead log of %s was deleted. Starting another.", self._path)
        self._empty_log()
        self.close()
        self._engine.dispose()
        self._connect()
        if self._keeps_reserve:
            self.keep_reserve()

    def _is_sound(self, last_job_id: int) -> bool:
        """Whether the file is whole and has our last job. An older file copied over it does not."""
        try:
            self._database.execute("PRAGMA shrink_memory")
            [verdict] = self._database.execute("PRAGMA quick_check(1)").fetchone()
            [last] = self._database.execute(_LAST_ID).fetchone() or [-1]
        except sqlite3.Error:
            return False
        return bool(verdict == "ok" and last >= last_job_id)


@cache
def _as_text(statement: Any, columns: tuple[str, ...]) -> str:
    return str(statement.compile(dialect=_DIALECT, column_keys=list(columns)))
