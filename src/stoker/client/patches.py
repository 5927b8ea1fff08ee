"""What the last snapshot of a folder held, so that the next need send only what has changed."""

import hashlib
import json
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from stoker import archives
from stoker.errors import Refused
from stoker.home import Home
from stoker.textfiles import write_atomically

Marks = dict[str, str]  # by path; they differ if its contents or its kind do


class Sent(NamedTuple):
    digest: str
    marks: Marks


def last_sent(folder: str) -> Sent | None:
    with suppress(OSError, ValueError, TypeError):
        return Sent(*json.loads(_record_of(folder).read_bytes()))
    return None


def note_sent(folder: str, sent: Sent) -> None:
    """Without it, the next is only sent whole."""
    with suppress(OSError, Refused):
        Home.find().create()
        _record_of(folder).parent.mkdir(0o700, exist_ok=True)
        write_atomically(_record_of(folder), json.dumps(sent))


def marks_in_folder(folder: str, paths: Iterable[str]) -> Marks:
    marks = {}
    for path in paths:
        with suppress(FileNotFoundError):
            mode = os.lstat(full := os.path.join(folder, path)).st_mode
            if stat.S_ISREG(mode):
                with open(full, "rb") as file:
                    marks[path] = _mark_of_file(file, mode)
            else:
                marks[path] = os.readlink(full) + "@" if stat.S_ISLNK(mode) else "/"
    return marks


def marks_in_archive(archive: IO[bytes]) -> Marks:
    """Of what was really packed, since a file may have been saved meanwhile."""
    marks = {}
    for entry, file in archives.entries(archive):
        other = entry.linkname + "@" if entry.issym() else "/"
        marks[entry.name] = _mark_of_file(file, entry.mode) if file else other
    return marks


def _mark_of_file(file: IO[bytes], mode: int) -> str:
    digest = hashlib.sha256()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest() + "*" * bool(mode & stat.S_IXUSR)


def _record_of(folder: str) -> Path:
    return Path(Home.find().root, "sent", hashlib.sha256(os.fsencode(folder)).hexdigest())
