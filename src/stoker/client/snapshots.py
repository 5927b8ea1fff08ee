"""Packing a job's folder, and sending it."""

import hashlib
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, TypedDict

from stoker import archives
from stoker.client import transfers
from stoker.client.connection import Connection
from stoker.client.contents import ADVICE, Cause, Contents
from stoker.client.omissions import describe_omissions
from stoker.errors import Refused, TooLarge

Progress = Callable[[str, int, int], None]  # what is being done, and the bytes done and in all

_BLOCK = 1 << 20


class Preview(TypedDict):
    files: dict[str, int]  # with their sizes
    left_out: dict[str, Cause]


def list_contents(folder: str) -> Contents:
    with _naming_unreadable():
        return Contents(folder)


def list_files(folder: str) -> list[str]:
    return list_contents(folder).paths


def send_snapshot(connection: Connection, contents: Contents, progress: Progress) -> str:
    """Returns its digest. A snapshot that the server has already is not sent again."""
    with tempfile.TemporaryFile() as archive:
        with _naming_unreadable():
            sizes = archives.measure(contents.folder, contents.paths)
            _check_size(connection, contents.folder, sizes)
            _pack(contents.folder, sizes, archive, progress)
        size = archive.tell()
        archive.seek(0)
        digest = hashlib.file_digest(archive, "sha256").hexdigest()
        if not connection.get(f"/snapshots/{digest}")["stored"]:
            transfers.upload(connection, f"/snapshots/{digest}", _blocks(archive, size, progress))
    return digest


def preview(connection: Connection, folder: str, command: list[str]) -> Preview:
    """For a dry run. It notes all that a submit would, and sends nothing."""
    contents = list_contents(folder)
    sizes = archives.measure(folder, contents.paths)
    try:
        _check_size(connection, folder, sizes)
    except TooLarge as error:
        connection.note(f"Warning: a submit would be refused. {error}")
    for text in describe_omissions(contents, command):
        connection.note(text)
    return Preview(files=sizes, left_out=dict(sorted(contents.left_out.items())))


def _check_size(connection: Connection, folder: str, sizes: dict[str, int]) -> None:
    limit = connection.get("/me")["snapshot_limit_bytes"]
    archives.check_size(sizes, limit, f"A snapshot of {folder}", ADVICE)


@contextmanager
def _naming_unreadable() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise Refused(f"Cannot read {error.filename} for the snapshot. {ADVICE}") from None


def _pack(folder: str, sizes: dict[str, int], archive: IO[bytes], progress: Progress) -> None:
    total, done = sum(sizes.values()), 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        progress("Packing", done, total)

    archives.pack(folder, sizes, archive, advance)


def _blocks(archive: IO[bytes], size: int, progress: Progress) -> Iterator[bytes]:
    archive.seek(0)
    while block := archive.read(_BLOCK):
        yield block
        progress("Sending", archive.tell(), size)
