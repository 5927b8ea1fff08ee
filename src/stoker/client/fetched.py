"""Which files came from `fetch`, so that a snapshot does not send them back.

The record is in Stoker's home, one for each folder that was fetched into, which so gets no
stray file. A file that has since been edited or moved is the user's own. So is one that took
the place of a file of theirs, whose stamp has a third number to say so.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from stoker.home import Home
from stoker.textfiles import write_atomically


class Fetched:
    """Paths are absolute, with no link in them."""

    def __init__(self, folder: str) -> None:
        """Knows what was fetched into this folder and those above it."""
        self._records = Path(Home.find().root, "fetched")
        self._stamps: dict[str, list[int]] = {}
        for place in (*reversed(Path(folder).parents), folder):
            self.read(str(place))

    def __contains__(self, path: str) -> bool:
        return path in self._stamps and self._stamps[path] == _stamp(path)

    def is_untouched(self, path: str) -> bool:
        """Whether it is as `fetch` wrote it, even if it counts as the user's own."""
        return path in self._stamps and self._stamps[path][:2] == _stamp(path)

    def read(self, folder: str) -> None:
        with suppress(OSError, ValueError):
            self._stamps |= json.loads(self._record_of(folder).read_bytes())

    def add(self, folder: str, paths: Iterable[str], own: Iterable[str] = ()) -> None:
        earlier = filter(self.is_untouched, (p for p in self._stamps if p.startswith(folder)))
        stamps = {path: self._stamps[path] for path in earlier}
        stamps |= {path: stamp for path in paths if (stamp := _stamp(path))}
        stamps |= {path: [*stamp, 1] for path in own if (stamp := _stamp(path))}
        self._records.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._records.mkdir(exist_ok=True)
        write_atomically(self._record_of(folder), json.dumps(stamps))

    def _record_of(self, folder: str) -> Path:
        return self._records / hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]


def _stamp(path: str) -> list[int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]
