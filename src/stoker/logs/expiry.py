"""The date by which old logs and other files are deleted.

A clock that is wrongly set ahead must not empty the disk. So a leap of over a day, whether it is
seen or falls between two runs, is believed only once it has lasted for a day of running.
"""

import time
from contextlib import suppress
from pathlib import Path

from stoker.errors import Refused
from stoker.textfiles import write_atomically

_DAY_S = 86400.0


class ExpiryClock:
    def __init__(self, path: Path) -> None:
        self._path, self._read_at = path, time.monotonic()
        self._believed, self._doubted_s = time.time(), 0.0
        with suppress(OSError, ValueError):
            self._believed, self._doubted_s = map(float, path.read_text().split())

    def now(self) -> float:
        """It writes to the disk."""
        date, before, self._read_at = time.time(), self._read_at, time.monotonic()
        self._believed += self._read_at - before
        self._doubted_s += self._read_at - before
        if not (date - self._believed > _DAY_S and self._doubted_s < _DAY_S):
            self._believed, self._doubted_s = date, 0.0
        with suppress(Refused):
            write_atomically(self._path, f"{self._believed} {self._doubted_s}\n")
        return self._believed
