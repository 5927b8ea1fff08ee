"""Downloading what a job wrote."""

import filecmp
import itertools
import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple

from stoker.archives import check_whole, merge, unpack
from stoker.client import transfers
from stoker.client.connection import Connection
from stoker.client.fetched import Fetched
from stoker.client.progress import progress_bar
from stoker.errors import NotFound, Refused, StokerError
from stoker.model.words import count, listing, printable

_MOST_NAMED = 5
_LONGEST_STEM = 240  # bytes, so that an ending fits in a file's name


def fetch_files(
    connection: Connection, job: int, folder: str, rank: int | None = None
) -> tuple[int, str | None]:
    """Returns how many, and from where. All is downloaded first, so a break spoils no file."""
    with ExitStack() as files:
        parts = _download_parts(connection, job, folder, files, rank)
        archive = parts[0].archive
        if len(parts) > 1:
            archive = files.enter_context(tempfile.TemporaryFile(dir=folder))
            merge([part.archive for part in parts], archive)
            archive.seek(0)
        source = " and the ".join(dict.fromkeys(filter(None, (part.source for part in parts))))
        return _unpack_and_record(archive, os.path.realpath(folder), connection), source or None


class _Part(NamedTuple):
    archive: IO[bytes]
    source: str | None


def _download_parts(
    connection: Connection, job: int, folder: str, files: ExitStack, only_rank: int | None
) -> list[_Part]:
    """One node that is away must not cost the user the others' files."""
    shown = connection.get(f"/jobs/{job}")  # An older server says neither.
    nodes = len(shown.get("placements", ())) or shown["request"].get("nodes") or 1
    parts, errors = list[_Part](), []
    for rank in range(nodes) if only_rank is None else [only_rank]:
        # The server's copy has every rank's, so it is wanted only once.
        has_kept = any(part.source == "server" for part in parts)
        query = f"rank={rank}{'&kept=false' * has_kept}"
        try:
            parts.append(_download(connection, f"/jobs/{job}/files?{query}", folder, files))
        except NotFound as error:
            errors += [] if has_kept else [error]
    if not parts:
        raise errors[0]
    if only_rank is not None and nodes > 1 and parts[0].source == "server":
        connection.note("That node is away, so these are the files that all of its ranks kept.")
    for missed in errors:
        connection.note(f"Warning: {missed}")
    return parts


def _download(connection: Connection, route: str, folder: str, files: ExitStack) -> _Part:
    with transfers.download(connection, route) as answer:
        size, source = answer.headers.get("content-length"), answer.headers.get("stoker-source")
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise Refused(
                f"Cannot make {folder}: {error.strerror}. Name another with --to."
            ) from None
        archive = files.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
        with progress_bar() as show:
            for block in answer.iter_bytes():
                archive.write(block)
                show("Fetching", archive.tell(), int(size) if size else None)
    archive.seek(0)
    try:
        check_whole(archive)
    except StokerError:
        if source != "worker":
            raise
        raise StokerError(
            "The job's worker broke off while it sent the files. Try again."
        ) from None
    return _Part(archive, source)


def _unpack_and_record(archive: IO[bytes], folder: str, connection: Connection) -> int:
    fetched, new, own, aside = Fetched(folder), list[str](), list[str](), dict[str, str]()

    def prepare(name: str) -> None:
        """A file of the user's own stays so, even if the job has changed it."""
        path = os.path.normpath(os.path.join(folder, name))
        if path in fetched or not os.path.lexists(path):
            new.append(path)
        elif _would_be_replaced(path, folder) and path not in aside:
            own.append(path)
            if not fetched.is_untouched(path) and os.lstat(path).st_size:
                os.rename(path, spare := _name_beside(path, f".mine-{os.urandom(4).hex()}"))
                aside[path] = spare

    try:
        return unpack(archive, folder, before_each=prepare)
    finally:
        replaced = [path for path in own if os.path.lexists(path)]
        if kept := [name for path, spare in aside.items() if (name := _keep(spare, path))]:
            connection.note(_note_of_kept([os.path.relpath(path) for path in kept]))
        try:
            fetched.add(folder, new, replaced)
        except (OSError, Refused) as error:
            connection.note(f"Later snapshots may hold these files, as no record was kept: {error}")


def _would_be_replaced(path: str, folder: str) -> bool:
    """Unpacking replaces no folder, and nothing outside its own or behind a link."""
    parent = os.path.dirname(path)
    is_inside = Path(parent).is_relative_to(folder) and os.path.realpath(parent) == parent
    return is_inside and (os.path.islink(path) or not os.path.isdir(path))


def _keep(spare: str, path: str) -> str | None:
    """Gives the user's file its lasting name, unless the job's is the same or never came."""
    if not os.path.lexists(path):
        os.rename(spare, path)
        return None
    if _are_alike(spare, path):
        os.unlink(spare)
        return None
    names = (_name_beside(path, f".mine{n if n > 1 else ''}") for n in itertools.count(1))
    os.rename(spare, name := next(itertools.filterfalse(os.path.lexists, names)))
    return name


def _are_alike(one: str, other: str) -> bool:
    with suppress(OSError):
        if os.path.islink(one) or os.path.islink(other):
            return os.readlink(one) == os.readlink(other)
        return filecmp.cmp(one, other, shallow=False)
    return False


def _name_beside(path: str, ending: str) -> str:
    parent, name = os.path.split(path)
    return os.path.join(parent, os.fsdecode(os.fsencode(name)[:_LONGEST_STEM]) + ending)


def _note_of_kept(paths: list[str]) -> str:
    names = [printable(path) for path in paths[:_MOST_NAMED]]
    more = [f"{len(paths) - len(names):,} more"] if paths[_MOST_NAMED:] else []
    return (
        f"The job's version replaced {count(len(paths), 'file')} of yours, "
        f"now kept as {listing(names + more)}."
    )
