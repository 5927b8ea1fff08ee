"""Folders as .tar.gz files. Equal folders give equal bytes, and unpacking stays in its folder.

Unpacking is done by hand. tarfile's `data` filter refuses the links that lead out of a snapshot,
its `tar` filter writes through links, and Python 3.11 has neither before 3.11.4.
"""

import errno
import gzip
import os
import shutil
import stat
import tarfile
import tempfile
import time
import zlib
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from typing import IO

from stoker.errors import StokerError, TooLarge
from stoker.model.data import is_under
from stoker.model.units import format_size
from stoker.model.words import listing

MAX_FILES = 200_000
_LARGEST_NAMED = 3
_IN_FLUX_S = 2
_BLOCK = 1 << 20
_OLD = "STOKER.old"  # The attempt found it there, and has not changed it.
_DELETED = "STOKER.deleted"  # On a first entry, for the top folder: paths, with // between them.
_AS_FOLDER = os.O_DIRECTORY | getattr(os, "O_PATH", os.O_RDONLY)  # Only Linux has O_PATH.


def walk(root: str, top: str = "") -> Iterator[str]:
    """Every file, link and empty folder from `top` down, from `root`. No link is followed."""
    pending = [top]
    while pending:
        name, inside = pending.pop(), []
        path = os.path.join(root, name)
        with suppress(FileNotFoundError, NotADirectoryError):
            inside = [] if name and os.path.islink(path) else os.listdir(path)
        if name and not inside:
            yield name
        pending += (os.path.join(name, entry) for entry in sorted(inside, reverse=True))


def measure(root: str, paths: Iterable[str]) -> dict[str, int]:
    """The sizes of those that still exist."""
    sizes = {}
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(os.path.join(root, path))
            sizes[path] = status.st_size if stat.S_ISREG(status.st_mode) else 0
    return sizes


def check_size(sizes: Mapping[str, int], most_bytes: int, what: str, advice: str) -> None:
    total = sum(sizes.values())
    if len(sizes) > MAX_FILES:
        raise TooLarge(f"{what} has more than {MAX_FILES:,} files, the limit. {advice}")
    if total > most_bytes:
        largest = sorted(sizes, key=lambda path: -sizes[path])[:_LARGEST_NAMED]
        names = listing([f"{path} ({format_size(sizes[path])})" for path in largest])
        raise TooLarge(
            f"{what} is {format_size(total)}, and the limit is {format_size(most_bytes)}. "
            f"The largest files are {names}. {advice}"
        )


@contextmanager
def writing(out: IO[bytes]) -> Iterator[tarfile.TarFile]:
    """After a failure the stream is left unfinished, so that no reader takes it for whole."""
    packed = gzip.GzipFile("", "wb", compresslevel=1, fileobj=out, mtime=0)
    archive = tarfile.open(fileobj=packed, mode="w|", format=tarfile.PAX_FORMAT)  # noqa: SIM115
    try:
        yield archive
    except BaseException:
        # Either would otherwise write its ending when it is collected.
        packed.fileobj, archive.fileobj.closed = None, True  # type: ignore[assignment,attr-defined]
        raise
    archive.close()
    packed.close()


def add(archive: tarfile.TarFile, source: str, name: str, is_old: bool = False) -> int:
    """Returns the bytes added. Sockets and the like are left out, as is a file that has gone."""
    entry = tarfile.TarInfo(name)
    entry.pax_headers = {_OLD: "1"} if is_old else {}
    with suppress(FileNotFoundError):
        mode = os.lstat(source).st_mode
        if stat.S_ISLNK(mode):
            entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(source)
            archive.addfile(entry)
        elif stat.S_ISDIR(mode):
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(entry)
        elif stat.S_ISREG(mode):
            with _steady(source) as file:
                entry.size = os.fstat(file.fileno()).st_size
                entry.mode = 0o755 if mode & stat.S_IXUSR else 0o644
                archive.addfile(entry, file)
    return entry.size


@contextmanager
def _steady(path: str) -> Iterator[IO[bytes]]:
    """An archive states a file's size first, so one that is being written is copied beforehand."""
    with open(path, "rb") as file:
        before = os.fstat(file.fileno())
        if before.st_mtime < time.time() - _IN_FLUX_S:
            try:
                yield file
            except OSError:
                if os.fstat(file.fileno()).st_size >= before.st_size:
                    raise
                raise StokerError(f"{path} was rewritten while it was read. Try again.") from None
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy


def pack(
    root: str,
    paths: Iterable[str],
    out: IO[bytes],
    on_bytes: Callable[[int], None] = lambda _: None,
    old: Container[str] = (),
    deleted: Collection[str] = (),
) -> None:
    with writing(out) as archive:
        _note_deleted(archive, deleted)
        for path in sorted(paths):
            on_bytes(add(archive, os.path.join(root, path), path, path in old))


def merge(
    sources: Sequence[IO[bytes]], out: IO[bytes], deleted_before: Collection[str] = ()
) -> None:
    """Each path comes from the first archive that has it new, or else old and deleted in none."""
    seen: set[str] = set()
    deleted = {path for source in sources for path in deleted_in(source)}
    with writing(out) as merged:
        _note_deleted(merged, deleted.union(deleted_before))
        for is_old, source in product((False, True), sources):
            source.seek(0)
            with _reading(source) as plain, tarfile.open(fileobj=plain, mode="r|") as archive:
                for entry in archive:
                    marks, entry.pax_headers = entry.pax_headers, {}
                    is_wanted = is_old == (_OLD in marks) and not (is_old and entry.name in deleted)
                    if is_wanted and entry.name not in seen and _DELETED not in marks:
                        seen.add(entry.name)
                        merged.addfile(entry, archive.extractfile(entry) if entry.isreg() else None)


def deleted_in(source: IO[bytes]) -> set[str]:
    """What a gang's ranks have deleted, and other nodes may still have. Some may be back since."""
    source.seek(0)
    text = ""
    with suppress(tarfile.TarError), tarfile.open(fileobj=source, mode="r|gz") as archive:
        text = first.pax_headers.get(_DELETED, "") if (first := archive.next()) else ""
    source.seek(0)
    return set(filter(None, text.split("//")))


def _note_deleted(archive: tarfile.TarFile, paths: Collection[str]) -> None:
    if paths:
        entry = tarfile.TarInfo(".")
        entry.type, entry.mode = tarfile.DIRTYPE, 0o755
        entry.pax_headers = {_DELETED: "//".join(sorted(paths))}
        archive.addfile(entry)


def entries(source: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Each with its contents, if it is a file. Those can be read only until the next is taken."""
    source.seek(0)
    with _reading(source) as plain, tarfile.open(fileobj=plain, mode="r|") as archive:
        for entry in archive:
            marks, entry.pax_headers = entry.pax_headers, {}
            if _DELETED not in marks:
                yield entry, archive.extractfile(entry) if entry.isreg() else None


def has_under(source: IO[bytes], top: str) -> bool:
    return any(_is_under(entry.name, top) for entry, _ in entries(source))


def copy_part(source: IO[bytes], top: str, new_top: str, out: IO[bytes]) -> bool:
    """A file, or a folder with all that is in it, under a new name. False if there is none."""
    is_found = False
    with writing(out) as part:
        for entry, file in entries(source):
            if _is_under(entry.name, top):
                below = os.path.relpath(f"/{entry.name}", f"/{top}")
                entry.name, is_found = os.path.normpath(os.path.join(new_top, below)), True
                part.addfile(entry, file)
    return is_found


def patch(base: IO[bytes], changes: IO[bytes], out: IO[bytes], most_bytes: int) -> None:
    """The changes name what they delete."""
    left_out, total = deleted_in(changes), 0
    with writing(out) as whole:
        for source in (changes, base):
            for entry, file in entries(source):
                if (total := total + entry.size + tarfile.BLOCKSIZE) > 2 * most_bytes:
                    raise TooLarge(f"The snapshot would hold over {format_size(most_bytes)}.")
                if entry.name not in left_out:
                    left_out.add(entry.name)
                    whole.addfile(entry, file)


def _is_under(name: str, top: str) -> bool:
    return top == "." or is_under(name, [top])


def check_whole(source: IO[bytes]) -> None:
    """Reads it to its checksum, and goes back to its start."""
    with _reading(source) as plain:
        if not plain.read(1):
            raise EOFError("it is empty")
    source.seek(0)


def unpack(
    source: IO[bytes],
    folder: str,
    most_bytes: float = float("inf"),
    before_each: Callable[[str], None] = lambda _: None,
) -> int:
    """Returns how many files it wrote. Links are made, but nothing is written through one."""
    files = total = 0
    with _reading(source) as plain, tarfile.open(fileobj=plain, mode="r|") as archive:
        for entry in archive:
            files, total = files + (not entry.isdir()), total + entry.size
            if total > most_bytes:
                raise TooLarge(f"The archive holds over {format_size(most_bytes)}.")
            before_each(entry.name)
            _extract(archive, entry, folder)
    return files


@contextmanager
def _reading(source: IO[bytes]) -> Iterator[gzip.GzipFile]:
    try:
        with gzip.GzipFile(fileobj=source, mode="rb") as plain:
            yield plain
            while plain.read(_BLOCK):  # The checksum comes last.
                pass
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise StokerError(f"The archive is damaged or incomplete ({error}).") from None


def _extract(archive: tarfile.TarFile, entry: tarfile.TarInfo, folder: str) -> None:
    parts = [part for part in entry.name.split("/") if part not in ("", ".")]
    is_plain = entry.isreg() or entry.isdir() or entry.issym()
    if entry.name.startswith("/") or ".." in parts or not is_plain or not (parts or entry.isdir()):
        raise StokerError(f"The archive's entry {entry.name!r} is not a plain file in its folder.")
    with _inside(folder, parts if entry.isdir() else parts[:-1]) as parent:
        if entry.isdir():
            return
        with suppress(FileNotFoundError):
            os.unlink(parts[-1], dir_fd=parent)  # It may be a link, of either kind.
        if entry.issym():
            os.symlink(entry.linkname, parts[-1], dir_fd=parent)
            return
        flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if entry.mode & 0o100 else 0o666
        content = archive.extractfile(entry)
        with open(os.open(parts[-1], flags, mode, dir_fd=parent), "wb") as file:
            while content and (block := content.read(_BLOCK)):
                file.write(block)


@contextmanager
def _inside(folder: str, parts: list[str]) -> Iterator[int]:
    descriptor = os.open(folder, _AS_FOLDER)
    try:
        for part in parts:
            with suppress(FileExistsError):
                os.mkdir(part, dir_fd=descriptor)
            try:
                child = os.open(part, _AS_FOLDER | os.O_NOFOLLOW, dir_fd=descriptor)
            except OSError as error:
                if error.errno not in (errno.ENOTDIR, errno.ELOOP, errno.EMLINK):  # by system
                    raise
                path = os.path.join(folder, *parts)
                raise StokerError(
                    f"Cannot unpack into {path}: {part} is a link or a file."
                ) from None
            os.close(descriptor)
            descriptor = child
        yield descriptor
    finally:
        os.close(descriptor)
