"""Routes that show jobs."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query, Response

from stoker.engine.access import check_owner, require_current
from stoker.engine.state import State, no_such_job
from stoker.errors import NotFound
from stoker.model.access import Caller
from stoker.model.jobs import Job, JobState
from stoker.protocol.requests import MAX_INTEGER, JobId, Name, WaitBody
from stoker.protocol.views import JobDetailView, JobPageView, JobView
from stoker.server.routes.context import Served, Services, Viewer, respond
from stoker.server.views.jobs import attempt_view, event_view, job_views, with_estimate

router = APIRouter(prefix="/jobs", tags=["jobs"])

Offset = Annotated[int, Query(ge=0, le=10**9)]
PageSize = Annotated[int, Query(ge=1, le=1000)]


@router.get("", response_model=list[JobView])
async def list_jobs(
    _: Viewer,
    served: Served,
    finished: bool = False,
    queue: str | None = None,
    user: Name | None = None,
    limit: Annotated[int | None, Query(ge=1, le=MAX_INTEGER)] = None,
) -> Response:
    """Finished jobs if asked for, then running ones, then waiting ones in queue order.

    A limit goes to the running jobs first, then the waiting, then the newest finished.
    """
    async with served.writer.settled() as state:
        queue_id = None if queue is None else state.queue(queue).id
        mine = (job for job in unfinished(state, queue_id) if user in (None, job.submission.user))
        views = job_views(state, islice(mine, limit), served.files.logs)
    if finished and len(views) != limit:
        ended = await served.writer.query(lambda r: r.finished_jobs(queue_id, user, limit))
        shown = {view["id"] for view in views}  # One may have ended in between.
        room = None if limit is None else limit - len(views)
        views[:0] = job_views(
            state, [job for job in ended if job.id not in shown][:room][::-1], served.files.logs
        )
    return respond(views)


@router.get("/search", response_model=JobPageView)
async def search_jobs(
    _: Viewer,
    served: Served,
    text: Annotated[str, Query(max_length=200, pattern=r"^[^\x00]*$")] = "",
    state: Annotated[list[JobState] | None, Query()] = None,
    queue: str | None = None,
    user: Name | None = None,
    offset: Offset = 0,
    limit: PageSize = 50,
) -> Response:
    """Newest first. Each word of `text` must be in the name or the command, or be the id."""
    queue_id = None if queue is None else served.writer.glimpse.queue(queue).id
    states, page = [one.value for one in state or ()], slice(offset, offset + limit)
    total, ids = await served.writer.query(lambda r: r.search(text, states, queue_id, user, page))
    async with served.writer.settled() as current:
        return respond(JobPageView(total=total, jobs=await view_jobs(served, current, ids)))


@router.get("/waiting", response_model=JobPageView)
async def waiting_jobs(
    _: Viewer, served: Served, queue: str, offset: Offset = 0, limit: PageSize = 50
) -> Response:
    """A page of a queue's queued and held jobs, in the order in which they would start."""
    async with served.writer.settled() as state:
        queue_id = state.queue(queue).id
        page = islice(state.waiting_in_order(queue_id), offset, offset + limit)
        views = job_views(state, page, served.files.logs)
        return respond(JobPageView(total=len(state.lines[queue_id]), jobs=views))


@router.get("/running", response_model=list[JobView])
async def running_jobs(_: Viewer, served: Served, worker: str) -> Response:
    """The jobs that are on one worker now."""
    async with served.writer.settled() as state:
        jobs = sorted(state.worker(worker).jobs.values(), key=lambda job: job.id)
        return respond(job_views(state, jobs, served.files.logs))


@router.get("/latest", response_model=JobView)
async def latest_job(caller: Viewer, served: Served) -> Response:
    """The job that the caller submitted last."""
    job_id = await served.writer.query(lambda reader: reader.latest_job_id(caller.name))
    if job_id is None:
        raise NotFound("You have no jobs yet. Start one with: stoker run python train.py")
    async with served.writer.settled() as state:
        return respond((await view_jobs(served, state, [job_id]))[0])


@router.post("/wait", response_model=list[JobView])
async def wait(caller: Viewer, body: WaitBody, served: Served) -> Response:
    """The jobs, once all have finished or the time-out has run out."""
    writer, pending = served.writer, list(body.ids)
    async with writer.settled() as state:
        if unknown := [job_id for job_id in pending if not 0 < job_id <= state.last_job_id]:
            raise no_such_job(unknown[0])
    with suppress(TimeoutError):
        async with asyncio.timeout(body.timeout_s):
            while pending:
                async with writer.settled() as state:
                    require_current(state, caller)
                    while pending and pending[-1] not in state.jobs:
                        pending.pop()
                    turn_ended = writer.turn_ended
                if pending:
                    await turn_ended.wait()
    async with writer.settled() as state:
        return respond(await view_jobs(served, state, body.ids))


@router.get("/{job_id}", response_model=JobDetailView)
async def show_job(_: Viewer, job_id: JobId, served: Served) -> Response:
    """One job, with each of its attempts and what was done to it."""
    writer = served.writer
    async with writer.settled() as state:
        view = with_estimate(state, *await view_jobs(served, state, [job_id]))
        attempts, events = await writer.query(lambda r: (r.attempts(job_id), r.events(job_id)))
    history = [attempt_view(attempt) for attempt in attempts]
    return respond(JobDetailView(**view, history=history, events=list(map(event_view, events))))


async def own_job(served: Services, caller: Caller, job_id: int) -> Job:
    """For what only a job's owner and administrators may see."""
    job = served.writer.glimpse.jobs.get(job_id)
    found = [job] if job else await served.writer.query(lambda reader: reader.jobs([job_id]))
    if not found:
        raise no_such_job(job_id)
    check_owner(caller, found[0])
    return found[0]


async def view_jobs(served: Services, state: State, ids: Sequence[int]) -> list[JobView]:
    """From memory, or else from the store. Call it inside `settled`, where the two agree."""
    found = {job_id: state.jobs[job_id] for job_id in ids if job_id in state.jobs}
    if missing := set(ids) - found.keys():
        stored = await served.writer.query(lambda reader: reader.jobs(missing))
        found |= {job.id: job for job in stored}
    for job_id in ids:
        if job_id not in found:
            raise no_such_job(job_id)
    return job_views(state, [found[job_id] for job_id in ids], served.files.logs)


def unfinished(state: State, queue_id: int | None) -> Iterator[Job]:
    active = (job for worker in state.workers.values() for job in worker.jobs.values())
    yield from sorted((j for j in active if queue_id in (None, j.queue_id)), key=lambda j: j.id)
    yield from state.waiting_in_order(queue_id)
