"""Putting other jobs' files, and links to the worker's folders, in a job's folder."""

import filecmp
import os
import tempfile
from typing import IO

from stoker import archives
from stoker.supervisor.launching import StartFailed


def place_input(archive: IO[bytes], folder: str, may_replace: bool, is_repeat: bool) -> None:
    """A job that runs in place is among its user's own files, and beside others of its array."""
    with tempfile.TemporaryDirectory(dir=folder, prefix=".stoker-input-") as scratch:
        archives.unpack(archive, scratch)
        for name in list(archives.walk(scratch)):
            new, path = os.path.join(scratch, name), os.path.join(folder, name)
            if not os.path.lexists(path) or (may_replace and not os.path.isdir(path)):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.replace(new, path)
            elif not (is_repeat or _is_same(new, path)):
                raise StartFailed(
                    f"its input would replace {name}, which differs. Give it another name, with "
                    "--input ID:PATH:AS",
                    "job",
                )


def _is_same(new: str, old: str) -> bool:
    if os.path.islink(new):
        return os.path.islink(old) and os.readlink(new) == os.readlink(old)
    return os.path.isdir(old) if os.path.isdir(new) else filecmp.cmp(new, old, shallow=False)


def link_mount(path: str, place: str, folder: str) -> None:
    link = os.path.join(folder, place)
    try:
        os.makedirs(os.path.dirname(link), exist_ok=True)
        if os.path.isdir(link) and not os.path.islink(link) and not os.listdir(link):
            os.rmdir(link)  # A snapshot may have it, with its contents ignored.
        os.symlink(path, link)
    except OSError:
        if os.path.realpath(link) != path:
            cause = f"{place} is in its folder already. Name another, with --mount {path}:AS"
            raise StartFailed(cause, "job") from None
