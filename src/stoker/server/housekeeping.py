"""What the server does because time has passed."""

import asyncio
import logging
import math
import shutil
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from stoker.engine.gang_ends import is_stop_due
from stoker.engine.workers import check_timeouts
from stoker.errors import StokerError
from stoker.logs.expiry import ExpiryClock
from stoker.server.routes.context import Services
from stoker.store.reading import Reader
from stoker.store.store import Store

log = logging.getLogger(__name__)

_TICK_S = 0.5
_ASLEEP_S = 5  # between two ticks, as when a laptop's lid was shut
_EXPIRE_S = 3600
_FIRST_EXPIRY_S = 60


async def watch_workers(services: Services) -> None:
    boot_time = partial(time.clock_gettime, time.CLOCK_BOOTTIME)  # It runs on during sleep.
    woke_at = ticked_at = boot_time()
    while True:
        await asyncio.sleep(_TICK_S)
        if boot_time() - ticked_at > _ASLEEP_S:
            woke_at = boot_time()
        ticked_at = boot_time()
        state, now = services.writer.uncommitted_state, time.time()
        are_all_well = all(w.accepts_jobs and w.is_heard(now) for w in state.workers.values())
        is_due = state.has_due_jobs(now) or any(is_stop_due(j, now) for j in state.gangs.values())
        if state.fleets or state.reservations or is_due or not are_all_well:
            lost_after_s, awake_s = services.settings.lost_after, ticked_at - woke_at
            with suppress(StokerError):
                await services.writer.apply(
                    partial(check_timeouts, lost_after_s=lost_after_s, awake_s=awake_s)
                )


async def keep_expiring(services: Services) -> None:
    settings = services.settings
    jobs_s = settings.keep_jobs or math.inf
    logs_s = min(settings.keep_logs or math.inf, jobs_s)
    files_s = settings.keep_snapshots or math.inf
    pause, clock = _FIRST_EXPIRY_S, ExpiryClock(services.files.clock)
    await asyncio.to_thread(clock.now)
    while True:
        await asyncio.sleep(min(pause, logs_s / 2, files_s / 2))
        pause, now = _EXPIRE_S, await asyncio.to_thread(clock.now)
        await services.recorder.expire(now)
        try:
            await _expire_by_job(services, services.files.logs, now - logs_s)
            await _expire_by_job(services, services.files.kept, now - min(files_s, jobs_s))
            await _expire_by_job(services, services.files.results, now - min(files_s, jobs_s))
            if settings.keep_jobs:
                await _expire_by_job(services, services.files.curves, now - jobs_s)
            await _expire_snapshots(services, now - files_s)
            if services.writer.uncommitted_state.pools and logs_s < math.inf:
                await services.writer.maintain(partial(Store.expire_console, before=now - logs_s))
            while settings.keep_jobs and await services.writer.maintain(
                partial(Store.expire_jobs, ended_before=now - jobs_s)
            ):
                pass
        except (StokerError, OSError) as error:
            log.warning("Old jobs and files were not removed: %s", error)


async def _expire_by_job(services: Services, folder: Path, ended_before: float) -> None:
    old = await asyncio.to_thread(_untouched_since, folder, "*", ended_before)
    ids = {path: int(path.stem) for path in old if path.stem.isascii() and path.stem.isdigit()}
    query = partial(Reader.needed_after, job_ids=set(ids.values()), moment=ended_before)
    needed = await services.writer.query(query)
    drafts = [path for path in old if path.name.startswith("draft")]
    for path in [*drafts, *(path for path, job_id in ids.items() if job_id not in needed)]:
        await asyncio.to_thread(_remove, path)


async def _expire_snapshots(services: Services, unused_since: float) -> None:
    if old := await asyncio.to_thread(
        _untouched_since, services.files.snapshots, "*/*", unused_since
    ):
        async with services.writer.committed_state() as state:
            specs = [job.spec for job in state.jobs.records()]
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
