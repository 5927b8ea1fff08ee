"""A job's output, and with `follow` its changes of state too, as one stream."""

import asyncio
import base64
import json
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from stoker.engine.access import require_current
from stoker.errors import NotFound, StokerError
from stoker.logs.reader import Piece, end_of_log, read_log, start_of_last_lines
from stoker.model.access import Caller
from stoker.model.ids import Ids
from stoker.model.jobs import ACTIVE, FINISHED, WAITING, Job
from stoker.model.units import format_duration
from stoker.model.words import count
from stoker.protocol.requests import MAX_INTEGER, JobId
from stoker.protocol.views import (
    EndEvent,
    JobEvent,
    JobView,
    LogEvent,
    LogPlace,
    OutputEvent,
    RetryEvent,
)
from stoker.server.routes.context import Services, Viewer
from stoker.server.routes.job_queries import own_job, view_job
from stoker.server.routes.replies import respond
from stoker.server.views.jobs import attempt_view
from stoker.server.watching import Watch

router = APIRouter(prefix="/jobs", tags=["jobs"])

_MOST_MERGES = 4096  # so that a job that never stops printing is still shown

Rank = Annotated[
    int | None,
    Query(ge=0, le=MAX_INTEGER, description="One node's own bytes. Default: all, with prefixes."),
]


@router.get("/{job_id}/log", response_class=StreamingResponse)
async def stream_log(
    caller: Viewer,
    job_id: JobId,
    services: Services,
    attempt: Annotated[int, Query(ge=1, le=MAX_INTEGER)] = 1,
    offset: Annotated[int, Query(ge=0, le=MAX_INTEGER)] = 0,
    only: bool = False,
    follow: bool = False,
    tail: Annotated[int | None, Query(ge=1, le=MAX_INTEGER)] = None,
    rank: Rank = None,
) -> StreamingResponse:
    """Lines of JSON, whose `type` is `output`, `job`, `retry` or, last of all, `end`.

    It starts at `offset` in `attempt`, and goes on through later attempts unless `only` is set.
    With `follow` it ends when the job does. To resume a cut stream, ask for where it stopped.
    `tail` skips to that many bytes before the present end of `attempt`.
    """
    job, keep_s = await own_job(services, caller, job_id), services.settings.keep_logs
    await _require_current(services, caller)
    if only and attempt > max(job.attempts, 1):
        raise NotFound(f"Job {job_id} has had {count(job.attempts, 'attempt')}, not {attempt}.")
    is_old = job.ended_at and job.ended_at + (keep_s or 0) < time.time()
    if is_old and keep_s and not (services.files.logs / str(job_id)).exists():
        raise NotFound(
            f"The log of job {job_id} is gone: logs are kept for {format_duration(keep_s)}."
        )
    _check_rank(services, job, rank)
    if tail:
        offset = max(offset, end_of_log(await _log_of(services, job, attempt, rank)) - tail)
    stream = _Stream(services, caller, job_id, attempt, offset, only, follow, rank)
    return StreamingResponse(stream.lines(), media_type="application/x-ndjson")


@router.get("/{job_id}/log/tail", response_model=LogPlace)
async def find_tail(
    caller: Viewer,
    job_id: JobId,
    services: Services,
    lines: Annotated[int, Query(ge=0, le=MAX_INTEGER)],
    attempt: Annotated[int | None, Query(ge=1, le=MAX_INTEGER)] = None,
    rank: Rank = None,
) -> Response:
    """Where the last lines of its output start: of one attempt, or of all together."""
    job = await own_job(services, caller, job_id)
    for number in [attempt] if attempt else range(max(job.attempts, 1), 0, -1):
        folder = await _log_of(services, job, number, rank)
        offset, lines = await asyncio.to_thread(start_of_last_lines, folder, lines)
        if not lines:
            break
    return respond(LogPlace(attempt=number, offset=offset))


@router.get("/{job_id}/log.txt", response_class=StreamingResponse)
async def download_log(
    caller: Viewer,
    job_id: JobId,
    services: Services,
    attempt: Annotated[int, Query(ge=1, le=MAX_INTEGER)] = 1,
    rank: Rank = None,
) -> StreamingResponse:
    """All that is kept of one attempt's output, byte for byte, as a file to save."""
    _check_rank(services, job := await own_job(services, caller, job_id), rank)
    folder = await _log_of(services, job, attempt, rank)

    def blocks(offset: int = 0) -> Iterator[bytes]:
        while pieces := read_log(folder, offset):
            offset = pieces[-1].end
            yield b"".join(piece.data for piece in pieces)

    name = f"job-{job_id}-{attempt}{'' if rank is None else f'-rank-{rank}'}.log"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(blocks(), media_type="text/plain", headers=headers)


@dataclass(slots=True)
class _Stream:
    services: Services
    caller: Caller
    job_id: int
    attempt: int
    offset: int
    only: bool
    follow: bool
    rank: int | None
    retries_told: int = 0

    async def lines(self) -> AsyncIterator[bytes]:
        watchers = self.services.writer.watchers
        # After an error there is no `end`, so the client asks again, and is told why.
        with suppress(StokerError), watchers.watch(Ids([self.job_id])) as watch:
            async for line in self._lines(watch):
                yield line

    async def _lines(self, watch: Watch) -> AsyncIterator[bytes]:
        shown = None
        while True:
            # The job is looked at first, so that a job seen to be over has all its output on disk.
            watch.is_stale = False
            await _require_current(self.services, self.caller)
            job = await view_job(self.services, self.caller, self.job_id)
            begins = job["state"] == "running" and self.attempt == job["attempts"] and self.follow
            if begins and job != shown:
                yield _encode([JobEvent(type="job", job=(shown := job))])
            async for output in self._output(job):
                yield output
            if job != shown:
                yield _encode([JobEvent(type="job", job=(shown := job))])
            if self._is_complete(job):
                yield _encode([EndEvent(type="end")])
                return
            async for output in self._output_until_stale(job, watch):
                yield output

    async def _output_until_stale(self, job: JobView, watch: Watch) -> AsyncIterator[bytes]:
        watchers, clock = self.services.writer.watchers, asyncio.get_running_loop().time
        folder = _folder_of(self.services, self.job_id, self.attempt, self.rank)
        watchers.follow_log(watch, folder if job["state"] in ACTIVE else None)
        refresh_at = clock() + watchers.refresh_s
        while True:
            await watch.wait(refresh_at)
            if watch.is_stale or clock() >= refresh_at:
                return
            async for output in self._output(job):
                yield output

    def _is_complete(self, job: JobView) -> bool:
        superseded = self.only and job["attempts"] > self.attempt
        return not self.follow or superseded or job["state"] in FINISHED

    async def _output(self, job: JobView) -> AsyncIterator[bytes]:
        if self.follow and job["state"] == "starting" and self.attempt == job["attempts"]:
            return  # Say that it has started before showing what it prints.
        while True:
            is_over = self.attempt < job["attempts"] or job["state"] not in ACTIVE
            folder = await _caught_up(self.services, self.job_id, self.attempt, self.rank, is_over)
            while pieces := read_log(folder, self.offset) or self._lost_end(job, folder):
                self.offset = pieces[-1].end
                yield _encode(map(self._event, pieces))
                await asyncio.sleep(0)
            if self.follow and (self.attempt < job["attempts"] or job["state"] in WAITING):
                yield await self._tell_of_retry(job)
            if self.only or self.attempt >= job["attempts"]:
                return
            self.attempt, self.offset = self.attempt + 1, 0

    def _lost_end(self, job: JobView, folder: Path) -> list[Piece]:
        """An empty piece after bytes that a full disk dropped, so that the gap shows."""
        end = end_of_log(folder) if job["ended_at"] or self.attempt < job["attempts"] else 0
        return [Piece(end, False, b"")] if end > self.offset else []

    async def _tell_of_retry(self, job: JobView) -> bytes:
        if not self.retries_told < self.attempt <= job["attempts"]:
            return b""
        self.retries_told = self.attempt
        attempts = await self.services.writer.query(lambda reader: reader.attempts(self.job_id))
        return _encode(
            [
                RetryEvent(
                    type="retry",
                    attempt=attempt_view(attempts[self.attempt - 1], time.time(), True),
                )
            ]
        )

    def _event(self, piece: Piece) -> OutputEvent:
        return OutputEvent(
            type="output",
            attempt=self.attempt,
            offset=piece.offset,
            stderr=piece.stderr,
            base64=base64.b64encode(piece.data).decode(),
        )


def _check_rank(services: Services, job: Job, rank: int | None) -> None:
    """An earlier attempt may have had more."""
    nodes, attempts = job.request.node_count, range(1, job.attempts + 1)
    if rank and rank >= nodes:
        if any(services.files.log(job.id, number, rank).exists() for number in attempts):
            return
        raise NotFound(f"Job {job.id} has {count(nodes, 'node')}, numbered from 0.")


def _folder_of(services: Services, job_id: int, attempt: int, rank: int | None) -> Path:
    merged = services.files.merged_log(job_id, attempt)
    is_merged = rank is None and merged.exists()
    return merged if is_merged else services.files.log(job_id, attempt, rank or 0)


async def _log_of(services: Services, job: Job, attempt: int, rank: int | None) -> Path:
    is_over = attempt < job.attempts or job.state not in ACTIVE
    return await _caught_up(services, job.id, attempt, rank, is_over)


async def _caught_up(
    services: Services, job_id: int, attempt: int, rank: int | None, is_over: bool
) -> Path:
    """A lost rank never ends its last line, and the daemon's own worker sends no logs."""
    files, limit = services.files, services.settings.log_limit
    folder = _folder_of(services, job_id, attempt, rank)
    for _ in range(_MOST_MERGES if folder == files.merged_log(job_id, attempt) else 0):
        if not files.merge_logs(job_id, attempt, limit, flush=is_over):
            break
        await asyncio.sleep(0)
    return folder


async def _require_current(services: Services, caller: Caller) -> None:
    async with services.writer.committed_state() as state:
        require_current(state, caller)


def _encode(events: Iterable[LogEvent]) -> bytes:
    return "".join(f"{json.dumps(event)}\n" for event in events).encode()
