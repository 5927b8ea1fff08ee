"""What the server does because time has passed."""

import asyncio
import logging
import math
import shutil
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from stoker.engine.workers import keep_time
from stoker.errors import StokerError
from stoker.server.routes.context import Services
from stoker.store.store import Store

log = logging.getLogger(__name__)

_TICK_S = 0.5
_EXPIRE_S = 3600
_FIRST_EXPIRY_S = 60


async def watch_workers(served: Services) -> None:
    while True:
        await asyncio.sleep(_TICK_S)
        if served.writer.glimpse.fleets or any(
            not w.accepts_jobs for w in served.writer.glimpse.workers.values()
        ):
            with suppress(StokerError):
                await served.writer.apply(
                    partial(keep_time, lost_after_s=served.settings.lost_after)
                )


async def keep_expiring(served: Services) -> None:
    settings = served.settings
    jobs_s = settings.keep_jobs or math.inf
    logs_s = min(settings.keep_logs or math.inf, jobs_s)
    files_s = settings.keep_snapshots or math.inf
    pause = _FIRST_EXPIRY_S
    while True:
        await asyncio.sleep(min(pause, logs_s / 2, files_s / 2))
        pause, now = _EXPIRE_S, time.time()
        try:
            await _expire_by_job(served, served.files.logs, now - logs_s)
            await _expire_by_job(served, served.files.kept, now - min(files_s, jobs_s))
            await _expire_by_job(served, served.files.results, now - min(files_s, jobs_s))
            await _expire_snapshots(served, now - files_s)
            if served.writer.glimpse.pools and logs_s < math.inf:
                await served.writer.maintain(partial(Store.expire_console, before=now - logs_s))
            while settings.keep_jobs and await served.writer.maintain(
                partial(Store.expire_jobs, ended_before=now - jobs_s)
            ):
                pass
        except (StokerError, OSError) as error:
            log.warning("Old jobs and files were not removed: %s", error)


async def _expire_by_job(served: Services, folder: Path, ended_before: float) -> None:
    old = await asyncio.to_thread(_untouched_since, folder, "*", ended_before)
    by_id = {int(path.name): path for path in old if path.name.isascii() and path.name.isdigit()}
    needed = await served.writer.query(lambda reader: reader.needed_after(by_id, ended_before))
    drafts = [path for path in old if path.name.startswith("draft")]
    for path in [*drafts, *(path for job_id, path in by_id.items() if job_id not in needed)]:
        await asyncio.to_thread(_remove, path)


async def _expire_snapshots(served: Services, unused_since: float) -> None:
    if old := await asyncio.to_thread(
        _untouched_since, served.files.snapshots, "*/*", unused_since
    ):
        async with served.writer.settled() as state:
            specs = [job.spec for job in state.jobs.values()]
        needed = {s.workspace.digest for s in specs} | {s.call.digest for s in specs if s.call}
        for path in old:
            if path.name in needed:
                path.touch()
            elif path.stat().st_mtime < unused_since:  # A submit may just have asked for it.
                path.unlink()


def _untouched_since(folder: Path, pattern: str, moment: float) -> list[Path]:
    return [path for path in folder.glob(pattern) if path.lstat().st_mtime < moment]


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
