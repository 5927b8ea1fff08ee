"""What a job keeps. A gang's ranks each upload a part, and those are merged when next needed."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO
from weakref import WeakValueDictionary

from stoker import archives
from stoker.model.jobs import ACTIVE, Job

_locks: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()


def upload_path(folder: Path, job: Job, rank: int) -> Path:
    if job.live_attempt.gang:
        return folder / f"{job.id}.ranks" / str(job.attempts) / str(rank)
    return folder / str(job.id)


async def kept_path(folder: Path, job: Job) -> Path:
    """The archive of all that its ended attempts have kept. There may be none."""
    whole, parts = folder / str(job.id), folder / f"{job.id}.ranks"
    if parts.exists():
        async with _locks.setdefault(whole, asyncio.Lock()):
            ended = job.attempts - (job.state in ACTIVE)
            await asyncio.to_thread(_merge_attempts, parts, whole, ended)
    return whole


def part_of(archive: Path, path: str, place: str) -> Iterator[bytes] | None:
    """An archive of one kept file or folder, under a new name."""
    with ExitStack() as stack, suppress(FileNotFoundError):
        part = stack.enter_context(tempfile.TemporaryFile(dir=archive.parent, prefix="draft"))
        with archive.open("rb") as source:
            if archives.copy_part(source, path, place, part):
                stack.pop_all()
                return _blocks_of(part)
    return None


def _blocks_of(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while block := file.read(1 << 20):
            yield block


def _merge_attempts(parts: Path, whole: Path, last: int) -> None:
    for attempt in _numbered(parts):
        if int(attempt.name) <= last:
            _merge(_numbered(attempt), whole)
            shutil.rmtree(attempt.rename(attempt.with_suffix(".merged")))


def _merge(uploads: list[Path], whole: Path) -> None:
    """Rank 0 sends what was restored too. If it sent nothing, the old archive stands in."""
    if not uploads:
        return
    exists = whole.exists()
    has_fallback = exists and uploads[0].name != "0"
    with ExitStack() as stack:
        draft = stack.enter_context(tempfile.NamedTemporaryFile(dir=whole.parent, prefix="draft"))
        sources = [stack.enter_context(one.open("rb")) for one in uploads + [whole] * has_fallback]
        before = archives.deleted_in(stack.enter_context(whole.open("rb"))) if exists else ()
        archives.merge(sources, draft, before)
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, f"{draft.name}.whole")
        os.replace(f"{draft.name}.whole", whole)


def _numbered(folder: Path) -> list[Path]:
    return sorted(
        (one for one in folder.iterdir() if one.name.isdigit()), key=lambda p: int(p.name)
    )
