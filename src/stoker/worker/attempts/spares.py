"""The spools of finished jobs, kept for their successors."""

import glob
from contextlib import suppress

from stoker.supervisor.spool import SPARE, Launch, Spool


class Spares:
    def __init__(self) -> None:
        self._spools: list[Spool] = []

    def find_in(self, folder: str) -> None:
        """Those that an earlier worker left, which are only fit to be cleared."""
        self._spools += map(Spool, glob.glob(f"{glob.escape(folder)}/*{SPARE}"))

    def keep(self, spool: Spool) -> None:
        try:
            self._spools.append(spool.empty())
        except OSError:  # Its job has left a folder in it.
            spool.remove()
            Spool(spool.path + SPARE).remove()

    def create(self, spool: Spool, launch: Launch) -> None:
        if self._spools and not launch.get("staging"):
            with suppress(FileNotFoundError):
                return spool.create_from(self._spools.pop(), launch)
        return spool.create(launch)

    def clear(self) -> None:
        while self._spools:
            self._spools.pop().remove()
