"""The files that a server keeps beside its database.

logs/JOB/ATTEMPT/       see `stoker.logs.writer`; a rank above 0 has ATTEMPT.RANK
logs/JOB/ATTEMPT.all/   a gang's ranks together: see `stoker.logs.merging`
curves/JOB/             its metrics: see `stoker.curves.store`
snapshots/USER/DIGEST   by user, or knowing a digest would be enough to run another's code
kept/JOB                what the latest attempt uploaded
kept/JOB.ranks/         a gang's uploads, until they are merged: see `stoker.server.kept`
results/JOB/ATTEMPT     what a function returned or raised: bytes that only its owner unpickles
last-job-id             see `stoker.store.ids`
deployments             the id of each database that has used these files
clock                   see `stoker.logs.expiry`
"""

import asyncio
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from stoker import archives
from stoker.curves.lines import SOURCES
from stoker.curves.store import Curves
from stoker.errors import Refused, StokerError, TooLarge
from stoker.logs import merging
from stoker.model.placements import with_rank
from stoker.model.units import format_size

KEY_FILE = "secret.key"
FOLDERS = ("logs", "snapshots", "kept", "results", "curves")


class Files:
    def __init__(self, root: str) -> None:
        folders = [Path(root, name) for name in FOLDERS]
        self.logs, self.snapshots, self.kept, self.results, self.curves = folders
        self.key, self.last_job_id = Path(root, KEY_FILE), Path(root, "last-job-id")
        self.clock, self._deployments = Path(root, "clock"), Path(root, "deployments")
        for folder in folders:
            folder.mkdir(0o700, parents=True, exist_ok=True)

    def log(self, job_id: int, attempt: int, rank: int = 0) -> Path:
        return self.logs / str(job_id) / with_rank(attempt, rank)

    def merged_log(self, job_id: int, attempt: int) -> Path:
        return self.logs / str(job_id) / f"{attempt}.all"

    def merge_logs(
        self, job_id: int, attempt: int, limit: int, rank: int | None = None, flush: bool = False
    ) -> bool:
        """Adds some of what one rank, or each, has printed. False once there is no more."""
        folder, only = self.merged_log(job_id, attempt), None if rank is None else [rank]
        return merging.catch_up(folder, partial(self.log, job_id, attempt), only, limit, flush)

    def curves_of(self, job_id: int) -> Curves:
        return Curves(f"{self.curves}/{job_id}")

    def result(self, job_id: int, attempt: int, rank: int = 0) -> Path:
        return self.results / str(job_id) / with_rank(attempt, rank)

    def highest_job_id(self) -> int:
        """The highest id of any job that has files here."""
        tops = self.logs, self.kept, self.results, self.curves
        names = (name for top in tops for name in os.listdir(top))
        return max((int(name) for name in names if re.fullmatch("[0-9]{1,9}", name)), default=0)

    def note_deployment(self, deployment: str) -> set[str]:
        """Records a database's id, and returns it with those of the databases it replaced."""
        known: set[str] = set()
        with suppress(OSError), self._deployments.open("a+", errors="replace") as file:
            file.seek(0)
            if deployment not in (known := set(file.read().split())):
                file.write(f"\n{deployment}")
        return known | {deployment}

    def clear_attempt(self, job_id: int, attempt: int, rank: int, ranks: int) -> None:
        """Call it before a placement is sent. A restored database may make one a second time."""
        if (log := self.log(job_id, attempt, rank)).exists():
            shutil.rmtree(log, ignore_errors=True)
        with suppress(OSError):
            self.result(job_id, attempt, rank).unlink()
        self.curves_of(job_id).forget(f"{with_rank(attempt, rank)}/{one}" for one in SOURCES)
        if not rank and (merged := self.merged_log(job_id, attempt)).exists():
            shutil.rmtree(merged, ignore_errors=True)
        if ranks and not rank:
            merging.begin(self.merged_log(job_id, attempt), ranks)

    def snapshot(self, user: str, digest: str) -> Path:
        return self.snapshots / user / digest

    def touch_snapshot(self, user: str, digest: str) -> bool:
        """Renews a snapshot against expiry, and returns whether it is there."""
        try:
            os.utime(self.snapshot(user, digest))
        except FileNotFoundError:
            return False
        return True


async def receive(
    blocks: AsyncIterator[bytes],
    path: Path,
    limit: int,
    digest: str | None = None,
    check_room: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Stores all of it, durably, or none. `limit` is of the files before they were packed."""
    most, seen = limit + limit // 100 + (1 << 20), hashlib.sha256()
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix="draft") as draft:
            async for block in blocks:
                if draft.tell() + len(block) > most:
                    raise TooLarge(f"The upload is over the limit of {format_size(limit)}.")
                seen.update(block)
                draft.write(block)
            if digest not in (None, seen.hexdigest()):
                raise Refused("The upload does not have the SHA-256 that it is named by.")
            draft.flush()
            if check_room:
                await check_room()
            await asyncio.to_thread(os.fsync, draft.fileno())
            os.link(draft.name, f"{draft.name}.whole")
            os.replace(f"{draft.name}.whole", path)
        await asyncio.to_thread(_sync_folders, path.parent, path.parent.parent)
    except OSError as error:
        raise NoRoom(f"The server cannot store the upload: {error.strerror}.") from None


def apply_patch(base: Path, changes: Path, limit: int) -> str:
    """Stores a snapshot that is another with changes, and returns its digest."""
    try:
        with tempfile.NamedTemporaryFile(dir=base.parent, prefix="draft") as draft:
            with base.open("rb") as old, changes.open("rb") as new:
                archives.patch(old, new, draft, limit)
            draft.seek(0)
            digest = hashlib.file_digest(draft, "sha256").hexdigest()
            os.fsync(draft.fileno())
            os.link(draft.name, f"{draft.name}.whole")
            os.replace(f"{draft.name}.whole", base.with_name(digest))
        _sync_folders(base.parent)
    except OSError as error:
        raise NoRoom(f"The server cannot store the snapshot: {error.strerror}.") from None
    except StokerError as error:
        raise Refused(str(error)) from None
    return digest


def _sync_folders(*folders: Path) -> None:
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        with suppress(OSError):  # Not every file system can.
            os.fsync(descriptor)
        os.close(descriptor)


class NoRoom(StokerError):
    pass
