"""Packing a job's folder, and sending it."""

import hashlib
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import IO, TypedDict

from stoker import archives
from stoker.client import transfers
from stoker.client.connection import Connection
from stoker.client.contents import ADVICE, Cause, Contents
from stoker.client.omissions import describe_omissions
from stoker.client.patches import Sent, last_sent, marks_in_archive, marks_in_folder, note_sent
from stoker.errors import NotFound, Refused, TooLarge

Progress = Callable[[str, int, int], None]  # what is being done, and the bytes done and in all

_BLOCK = _WORTH_A_PATCH_BYTES = 1 << 20


class Preview(TypedDict):
    files: dict[str, int]  # with their sizes
    left_out: dict[str, Cause]


def list_contents(folder: str) -> Contents:
    with _naming_unreadable():
        return Contents(folder)


def list_files(folder: str) -> list[str]:
    return list_contents(folder).paths


def send_snapshot(connection: Connection, contents: Contents, progress: Progress) -> str:
    """Returns its digest. What the server has already, of a large one, is not sent again."""
    folder = contents.folder
    with _naming_unreadable():
        sizes = archives.measure(folder, contents.paths)
        _check_size(connection, folder, sizes)
        if sum(sizes.values()) < _WORTH_A_PATCH_BYTES:
            return _send(connection, folder, sizes, progress).digest
        sent = _send_changes(connection, folder, sizes, progress)
        sent = sent or _send(connection, folder, sizes, progress)
    note_sent(folder, sent)
    return sent.digest


def _send_changes(
    connection: Connection, folder: str, sizes: dict[str, int], progress: Progress
) -> Sent | None:
    last = last_sent(folder)
    if not (last and connection.get(f"/snapshots/{last.digest}")["stored"]):
        return None
    if (now := marks_in_folder(folder, sizes)) == last.marks:
        return last
    changed = {path: sizes[path] for path, mark in now.items() if last.marks.get(path) != mark}
    if 2 * sum(changed.values()) > sum(sizes.values()):
        return None
    deleted = last.marks.keys() - now.keys()
    patch = _send(connection, folder, changed, progress, deleted)
    progress("Applying the changes", 0, 1)
    with suppress(NotFound):  # An older server has no such route.
        made = transfers.post(
            connection, f"/snapshots/{last.digest}/patched?changes={patch.digest}"
        )
        kept = {path: mark for path, mark in last.marks.items() if path not in deleted}
        return Sent(made["digest"], kept | patch.marks)
    return None


def _send(
    connection: Connection,
    folder: str,
    sizes: dict[str, int],
    progress: Progress,
    deleted: Collection[str] = (),
) -> Sent:
    with tempfile.TemporaryFile() as archive:
        _pack(folder, sizes, archive, progress, deleted)
        size = archive.tell()
        archive.seek(0)
        digest = hashlib.file_digest(archive, "sha256").hexdigest()
        if not connection.get(f"/snapshots/{digest}")["stored"]:
            transfers.upload(connection, f"/snapshots/{digest}", _blocks(archive, size, progress))
        return Sent(digest, marks_in_archive(archive))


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


def _pack(
    folder: str,
    sizes: dict[str, int],
    archive: IO[bytes],
    progress: Progress,
    deleted: Collection[str],
) -> None:
    total, done = sum(sizes.values()), 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        progress("Packing", done, total)

    archives.pack(folder, sizes, archive, advance, deleted=deleted)


def _blocks(archive: IO[bytes], size: int, progress: Progress) -> Iterator[bytes]:
    archive.seek(0)
    while block := archive.read(_BLOCK):
        yield block
        progress("Sending", archive.tell(), size)
