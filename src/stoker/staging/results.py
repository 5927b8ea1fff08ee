"""Packing what a job wrote, and what it asked to keep."""

import glob
import os
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import IO

from stoker import archives
from stoker.errors import TooLarge
from stoker.staging import workspaces
from stoker.supervisor.spool import Results


def pack(wanted: Results, out: IO[bytes]) -> None:
    """Remarks go to stderr. If all that was written is too much, what was asked for still goes."""
    folder, limit = wanted["folder"], wanted["limit"]
    how_old = wanted.get("old")
    old, deleted = set[str](), set[str]()
    if how_old:
        old, deleted = workspaces.unchanged_and_deleted(os.path.dirname(folder))
    kept = {
        path for pattern in wanted["keep"] for path in _matches(folder, pattern, how_old != "omit")
    }
    paths = kept.union(workspaces.written(wanted["workspace"]) if wanted["workspace"] else ())
    if how_old == "omit":
        kept, paths = kept - old, paths - old
    if limit is not None and paths != kept:
        try:
            advice = "Only what --keep names is kept."
            archives.check_size(archives.measure(folder, paths), limit, "What it wrote", advice)
        except TooLarge as error:
            print(error, file=sys.stderr)
            paths = kept
    if limit is not None:
        advice = "None of it was sent to the server."
        archives.check_size(archives.measure(folder, paths), limit, "What --keep names", advice)
    archives.pack(folder, paths, out, old=old, deleted=deleted)


def _matches(folder: str, pattern: str, is_expected: bool) -> list[str]:
    found = glob.glob(glob.escape(pattern), root_dir=folder) or _expand(folder, pattern)
    if is_expected and not found:
        print(f"--keep {pattern} matches no file.", file=sys.stderr)
    return [path for top in found for path in archives.walk(folder, "" if top == "." else top)]


def _expand(folder: str, pattern: str) -> list[str]:
    """`glob` recurses for `**`, and so fails in a deep folder."""
    found, parts = [""], pattern.split("/")
    for at, part in enumerate(parts):
        places = [path for path in found if os.path.isdir(os.path.join(folder, path))]
        if part == "**" and at == len(parts) - 1:
            return places  # All that is in them is kept.
        if part == "**":
            found = sorted({below for place in places for below in _folders_from(folder, place)})
        else:
            names = partial(glob.glob, part, include_hidden=True)
            found = [
                os.path.join(place, name)
                for place in places
                for name in names(root_dir=os.path.join(folder, place))
            ]
    return found


def _folders_from(folder: str, top: str) -> Iterator[str]:
    """`top` and those below it, each once, however many links lead to it."""
    pending, seen = deque([top]), set()
    while pending:
        path = os.path.join(folder, place := pending.popleft())
        with suppress(OSError), os.scandir(path) as entries:
            status = os.stat(path)
            if (status.st_dev, status.st_ino) not in seen:
                seen.add((status.st_dev, status.st_ino))
                yield place
                below = sorted((entry for entry in entries if entry.is_dir()), key=os.path.islink)
                pending += (os.path.join(place, entry.name) for entry in below)
