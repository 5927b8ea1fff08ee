"""Noticing what is done to an open SQLite database's files.

SQLite itself would carry on writing to a file that has been deleted, and report success.
"""

import os


class FileWatch:
    """Notices changes to the database's files.

    It never opens one: closing it would drop SQLite's locks.
    """

    def __init__(self, path: str) -> None:
        self._path = os.path.realpath(path)
        self.log = f"{self._path}-wal"
        self._database = _identity(self._path)
        self._companions = self._identify_companions()
        self._contents = self._describe_contents()

    @property
    def database_is_in_place(self) -> bool:
        return _identity(self._path) == self._database

    @property
    def companions_are_in_place(self) -> bool:
        return self._identify_companions() == self._companions

    @property
    def was_written_by_another(self) -> bool:
        return self._describe_contents() != self._contents

    def accept_contents(self) -> None:
        self._contents = self._describe_contents()

    def _identify_companions(self) -> object:
        return _identity(self.log), _identity(f"{self._path}-shm")

    def _describe_contents(self) -> object:
        database, log = _stat(self._path), _stat(self.log)
        return database and (database.st_mtime_ns, database.st_size), log and log.st_size


def _identity(path: str) -> tuple[int, int] | None:
    status = _stat(path)
    return status and (status.st_dev, status.st_ino)


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None
