"""Waking a request that waits for jobs, only when one of its own jobs or logs has changed."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path

from sortedcontainers import SortedDict

from stoker.engine.changes import Changes
from stoker.logs.reader import end_of_log
from stoker.model.ids import Ids
from stoker.model.jobs import FINISHED

_FEW_IDS = 16
_LOG_POLL_S = 0.05
_QUIET_AFTER_S = 2.0
_QUIET_LOGS_PER_POLL = 20
# Why a job waits can change with no change to the job, so its followers also look now and then.
_LEAST_REFRESH_S, _REFRESH_S_PER_FOLLOWER = 0.5, 0.1


@dataclass(slots=True, eq=False)
class Watch:
    ids: Ids
    is_stale: bool = False  # A job may have changed. Reset it before looking at the jobs.
    log: Path | None = None
    log_end: int = 0
    log_grew_at: float = 0.0
    _news: asyncio.Event = field(default_factory=asyncio.Event)

    def mark_stale(self) -> None:
        self.is_stale = True
        self._news.set()

    def note_log_end(self, end: int) -> None:
        if end != self.log_end:
            self.log_end, self.log_grew_at = end, time.monotonic()
            self._news.set()

    async def wait(self, until: float | None = None) -> None:
        """Returns after any news since the last call, or at that time on the event loop's clock."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(until):
                await self._news.wait()
        self._news.clear()


class Watchers:
    def __init__(self) -> None:
        self._by_job: SortedDict[int, set[Watch]] = SortedDict()
        self._of_many: set[Watch] = set()  # These hear only of ends.
        self._of_logs: set[Watch] = set()
        self._has_logs, self._watches = asyncio.Event(), 0

    @property
    def refresh_s(self) -> float:
        """Longer with more followers, so that together they cost about the same."""
        return max(_LEAST_REFRESH_S, self._watches * _REFRESH_S_PER_FOLLOWER)

    @contextmanager
    def watch(self, ids: Ids) -> Iterator[Watch]:
        watch, indexed = Watch(ids), list(ids) if len(ids) <= _FEW_IDS else []
        for job_id in indexed:
            self._by_job.setdefault(job_id, set()).add(watch)
        if not indexed:
            self._of_many.add(watch)
        self._watches += 1
        try:
            yield watch
        finally:
            self._watches -= 1
            self._of_many.discard(watch)
            self._of_logs.discard(watch)
            for job_id in indexed:
                self._by_job[job_id].remove(watch)
                if not self._by_job[job_id]:
                    del self._by_job[job_id]

    def follow_log(self, watch: Watch, folder: Path | None) -> None:
        """Also wakes the watch when this log grows, and once at first if it is not empty."""
        if folder != watch.log:
            watch.log, watch.log_end, watch.log_grew_at = folder, 0, time.monotonic()
            (self._of_logs.add if folder else self._of_logs.discard)(watch)
            self._has_logs.set()

    def announce(self, changes: Changes | None) -> None:
        """Takes what was committed, or None if anything may have changed."""
        if changes is None or changes.tokens:  # A revoked token must end its streams.
            for watch in self._of_many.union(*self._by_job.values()):
                watch.mark_stale()
            return
        for job in changes.jobs.values() if self._by_job else ():
            for job_id in self._by_job.irange(job.id, job.ids[-1]):
                for watch in self._by_job[job_id]:
                    watch.mark_stale()
        if self._of_many:
            ended = Ids(job.ids for job in changes.jobs.values() if job.state in FINISHED)
            for watch in self._of_many if ended else ():
                if watch.ids & ended:
                    watch.mark_stale()

    async def poll_logs(self) -> None:
        """Supervisors write logs without telling the server. Many quiet ones are polled in turn."""
        for tick in count():
            if not self._of_logs:
                self._has_logs.clear()
                await self._has_logs.wait()
            await asyncio.sleep(_LOG_POLL_S)
            turns = len(self._of_logs) // _QUIET_LOGS_PER_POLL + 1
            quiet_since, end_of = time.monotonic() - _QUIET_AFTER_S, cache(end_of_log)
            for place, watch in enumerate(self._of_logs):
                if watch.log_grew_at > quiet_since or (place + tick) % turns == 0:
                    watch.note_log_end(end_of(watch.log))
