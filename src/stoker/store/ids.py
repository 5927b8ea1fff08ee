"""The highest job id that was ever given, kept apart from the database.

It outlives a database that is lost or put back to an earlier state, whose successor would otherwise
give a new job the id, and so the log, the files and the charts, of an old one.
"""

import os
from contextlib import suppress
from pathlib import Path

_DIGITS = 10


class LastId:
    def __init__(self, path: Path, at_least: int) -> None:
        self._path, self.value = path, at_least
        with suppress(OSError, ValueError):
            self.value = max(at_least, int(path.read_bytes()[:_DIGITS]))

    def raise_to(self, job_id: int) -> None:
        """Records a higher id. It writes in place, which a full disk allows, and does not sync."""
        self.value = max(self.value, job_id)
        with suppress(OSError):
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, f"{self.value:<{_DIGITS}}\n".encode())
            finally:
                os.close(descriptor)
