"""The files that a server keeps beside its database.

logs/JOB/ATTEMPT/       see `stoker.logs.writer`
snapshots/USER/DIGEST   by user, or knowing a digest would be enough to run another's code
kept/JOB                what the latest attempt uploaded
results/JOB/ATTEMPT     what a function returned or raised: bytes that only its owner unpickles
"""

import asyncio
import hashlib
import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from stoker.errors import Refused, StokerError, TooLarge
from stoker.model.units import format_size

KEY_FILE = "secret.key"
FOLDERS = ("logs", "snapshots", "kept", "results")


class Files:
    def __init__(self, root: str) -> None:
        self.logs, self.snapshots, self.kept, self.results = (Path(root, name) for name in FOLDERS)
        self.key = Path(root, KEY_FILE)
        for folder in (self.logs, self.snapshots, self.kept, self.results):
            folder.mkdir(0o700, parents=True, exist_ok=True)

    def log(self, job_id: int, attempt: int) -> Path:
        return self.logs / str(job_id) / str(attempt)

    def result(self, job_id: int, attempt: int) -> Path:
        return self.results / str(job_id) / str(attempt)

    def snapshot(self, user: str, digest: str) -> Path:
        return self.snapshots / user / digest

    def touch_snapshot(self, user: str, digest: str) -> bool:
        """Whether it is there. It then expires no sooner than a new one would."""
        try:
            os.utime(self.snapshot(user, digest))
        except FileNotFoundError:
            return False
        return True


async def receive(
    blocks: AsyncIterator[bytes], path: Path, limit: int, digest: str | None = None
) -> None:
    """Stores all of it, durably, or none. `limit` is of the files before they were packed."""
    most, seen = limit + limit // 100 + (1 << 20), hashlib.sha256()
    try:
        path.parent.mkdir(0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix="draft") as draft:
            async for block in blocks:
                if draft.tell() + len(block) > most:
                    raise TooLarge(f"The upload is over the limit of {format_size(limit)}.")
                seen.update(block)
                draft.write(block)
            if digest not in (None, seen.hexdigest()):
                raise Refused("The upload does not have the SHA-256 that it is named by.")
            draft.flush()
            await asyncio.to_thread(os.fsync, draft.fileno())
            os.link(draft.name, f"{draft.name}.whole")
            os.replace(f"{draft.name}.whole", path)
    except OSError as error:
        raise NoRoom(f"The server cannot store the upload: {error.strerror}.") from None


class NoRoom(StokerError):
    pass
