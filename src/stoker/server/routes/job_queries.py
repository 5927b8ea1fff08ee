"""Routes that show jobs."""

import asyncio
from collections.abc import Iterable
from functools import partial
from itertools import chain, islice
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from stoker.engine.access import check_owner
from stoker.engine.state import no_such_job
from stoker.errors import NotFound
from stoker.logs.signs import read_progress
from stoker.model.access import Caller
from stoker.model.attempts import Attempt
from stoker.model.jobs import ACTIVE, FINISHED, WAITING, Job, JobState
from stoker.model.stragglers import on_progress
from stoker.model.usage import Progress
from stoker.protocol.id_lists import to_ids
from stoker.protocol.requests import MAX_INTEGER, JobId, Name, WaitBody
from stoker.protocol.views import ChosenView, EndedView, JobDetailView, JobPageView, JobView
from stoker.server.choosing import Choice, choose
from stoker.server.listings import Listing, Selection, find_job, find_jobs, meant_user
from stoker.server.routes.context import Services, Viewer
from stoker.server.routes.replies import (
    Batches,
    respond,
    respond_with_list,
    respond_with_object,
    to_json,
)
from stoker.server.routes.waiting import await_ends, deadline_after, ended_states
from stoker.server.views.gpus import job_gpu_views
from stoker.server.views.jobs import JobViews, attempt_view, event_view
from stoker.server.views.nodes import node_views
from stoker.store.search import Search

router = APIRouter(prefix="/jobs", tags=["jobs"])

Offset = Annotated[int, Query(ge=0, le=10**9)]
PageSize = Annotated[int, Query(ge=1, le=1000)]
Limit = Annotated[int | None, Query(ge=1, le=MAX_INTEGER)]
Glob = Annotated[Name | None, Query(description="A pattern, with `*`, `?` and `[...]`.")]
States = Annotated[list[JobState] | None, Query(description="Any of these, finished or not.")]
Brief = Annotated[bool, Query(description="Leave each job's `after` and `after_any` empty.")]


@router.get("", response_model=list[JobView])
async def list_jobs(
    caller: Viewer,
    services: Services,
    finished: bool = False,
    queue: str | None = None,
    user: Name | None = None,
    limit: Limit = None,
    brief: Brief = False,
    name: Glob = None,
    state: States = None,
) -> Response:
    """Finished jobs if asked for, then running ones, then waiting ones in queue order.

    A limit goes to the running jobs first, then the waiting, then the newest finished.
    """
    choice = _choice(services, name, state, queue, user, finished)
    selection = Selection(
        queue_id=choice.queue_id,
        user=choice.user,
        finished=not FINISHED.isdisjoint(choice.states),
        limit=limit,
        only=await choose(services.writer, services.pacer, choice) if name or state else None,
    )
    async with services.writer.committed_state() as known:
        listing = Listing(known, selection)
        views = JobViews(known, services.files.logs, caller, brief)

    async def batches() -> Batches:
        ids = await listing.finished_ids(services.pacer)
        async for batch in _describe_ids(services, caller, ids, brief):
            yield batch
        async for batch in _describe(services, views, listing.unfinished()):
            yield batch

    return await respond_with_list(batches())


@router.get("/ids", response_model=ChosenView)
async def choose_jobs(
    caller: Viewer,
    services: Services,
    name: Glob = None,
    state: States = None,
    queue: str | None = None,
    user: Annotated[Name | None, Query(description="Default: the caller.")] = None,
    finished: bool = False,
) -> Response:
    """The ids of one user's jobs that match, for a command on them."""
    choice = _choice(services, name, state, queue, user or caller.name, finished)
    return respond(
        ChosenView(ids=(await choose(services.writer, services.pacer, choice)).to_json())
    )


def _choice(
    services: Services,
    name: str | None,
    states: list[JobState] | None,
    queue: str | None,
    user: str | None,
    finished: bool,
) -> Choice:
    known = services.writer.uncommitted_state
    return Choice(
        name=name,
        states=set(states or (JobState if finished else WAITING | ACTIVE)),
        queue_id=None if queue is None else known.queue(queue).id,
        user=meant_user(known, user),
    )


async def _search(
    services: Services,
    text: Annotated[str, Query(max_length=200, pattern=r"^[^\x00]*$")] = "",
    state: Annotated[list[JobState] | None, Query()] = None,
    queue: str | None = None,
    user: Name | None = None,
    array: Annotated[int | None, Query(ge=1, le=2**31 - 1, description="Its first id.")] = None,
) -> Search:
    known = services.writer.uncommitted_state
    return Search(
        text=text,
        states=[one.value for one in state or ()],
        queue_id=None if queue is None else known.queue(queue).id,
        user=meant_user(known, user),
        array_id=array,
    )


Searching = Annotated[Search, Depends(_search)]


@router.get("/search", response_model=JobPageView)
async def search_jobs(
    caller: Viewer,
    services: Services,
    search: Searching,
    offset: Offset = 0,
    limit: PageSize = 50,
    brief: Brief = False,
) -> Response:
    """Newest first. Each word of `text` must be in the name or the command, or be the id."""
    total, ids = await services.pacer.scan(
        lambda r: r.search(search, slice(offset, offset + limit))
    )
    return await respond_with_object(
        {"total": total}, "jobs", _describe_ids(services, caller, ids, brief)
    )


@router.get("/waiting", response_model=JobPageView)
async def waiting_jobs(
    caller: Viewer,
    services: Services,
    queue: str,
    offset: Offset = 0,
    limit: PageSize = 50,
    brief: Brief = False,
) -> Response:
    """A page of a queue's queued and held jobs, in the likeliest order of their starts."""
    async with services.writer.committed_state() as state:
        queue_id = state.queue(queue).id
        listing = Listing(state, Selection(queue_id=queue_id, limit=offset + limit))
        total = len(state.lines[queue_id])
        views = JobViews(state, services.files.logs, caller, brief)
    through = enumerate(islice(listing.waiting(), offset + limit if offset < total else 0))
    page = (job if place >= offset else None for place, job in through)
    return await respond_with_object({"total": total}, "jobs", _describe(services, views, page))


@router.get("/running", response_model=list[JobView])
async def running_jobs(caller: Viewer, services: Services, worker: str) -> Response:
    """The jobs that are on one worker now."""
    async with services.writer.committed_state() as state:
        ids = sorted(state.worker(worker).jobs)
    return await respond_with_list(_describe_ids(services, caller, ids))


@router.get("/latest", response_model=JobView)
async def latest_job(caller: Viewer, services: Services) -> Response:
    """The job that the caller submitted last."""
    job_id = await services.writer.query(lambda reader: reader.latest_job_id(caller.name))
    if job_id is None:
        raise NotFound("You have no jobs yet. Start one with: stoker run python train.py")
    return respond(await view_job(services, caller, job_id))


@router.post("/wait", response_model=list[JobView])
async def wait(caller: Viewer, body: WaitBody, services: Services) -> Response:
    """The jobs, once all have finished or the time-out has run out."""
    ids = to_ids(body.ids)
    deadline = deadline_after(body.timeout_s)
    while ended := await await_ends(services, caller, ids, deadline):
        await ended_states(services, ended)  # Refuses any that does not exist.
        ids -= ended
    return await respond_with_list(_describe_ids(services, caller, chain(*body.ids)))


@router.post("/ended", response_model=EndedView)
async def ended(caller: Viewer, body: WaitBody, services: Services) -> Response:
    """Those of the jobs that have finished, once any has or the time-out has run out."""
    done = await await_ends(services, caller, to_ids(body.ids), deadline_after(body.timeout_s))
    return respond(await ended_states(services, done))


@router.get("/{job_id}", response_model=JobDetailView)
async def show_job(caller: Viewer, job_id: JobId, services: Services) -> Response:
    """One job, with each of its attempts and what was done to it."""
    view = await view_job(services, caller, job_id)
    attempts, events = await services.writer.query(lambda r: (r.attempts(job_id), r.events(job_id)))
    may_read_log, latest = caller.speaks_for(view["user"]), attempts[-1:] if view["worker"] else []
    is_live = bool(latest and latest[0].gang and not latest[0].outcome)
    progress = await asyncio.to_thread(_progress_by_rank, services, latest[0]) if is_live else {}
    async with services.writer.committed_state() as state:
        job = state.jobs.get(job_id)
        live = job.attempt if job and job.state in ACTIVE else None
        attempts = [live if live and live.id == one.id else one for one in attempts]
        history = [attempt_view(one, state.now, may_read_log) for one in attempts]
        gpus = job_gpu_views(state, live) if live else []
        nodes = node_views(state, attempts[-1], progress, may_read_log) if latest else []
    if progress:
        steps = {rank: one.iteration for rank, one in progress.items()}
        view["advice"] += on_progress(attempts[-1], steps)
    return respond(
        JobDetailView(
            **view,
            history=history,
            events=list(map(event_view, events)),
            gpus_now=gpus,
            nodes=nodes,
        )
    )


def _progress_by_rank(services: Services, attempt: Attempt) -> dict[int, Progress]:
    folder = partial(services.files.log, attempt.job_id, attempt.number)
    found = {one.rank: read_progress(folder(one.rank)) for one in attempt.placements}
    return {rank: progress for rank, progress in found.items() if progress}


async def own_job(services: Services, caller: Caller, job_id: int) -> Job:
    """For what only a job's owner and administrators may see."""
    job = services.writer.uncommitted_state.jobs.get(job_id)
    found = [job] if job else await services.writer.query(lambda reader: reader.jobs([job_id]))
    if not found:
        raise no_such_job(job_id)
    check_owner(caller, found[0])
    return found[0]


async def view_job(services: Services, caller: Caller, job_id: int) -> JobView:
    job = await find_job(services.writer, job_id)
    async with services.writer.committed_state() as state:
        return JobViews(state, services.files.logs, caller).with_estimate(
            state.jobs.get(job_id) or job
        )


async def _describe_ids(
    services: Services, caller: Caller, ids: Iterable[int], brief: bool = False
) -> Batches:
    views = JobViews(services.writer.uncommitted_state, services.files.logs, caller, brief)
    async for jobs in find_jobs(services.writer, services.pacer, ids):
        async for batch in _describe(services, views, jobs):
            yield batch


def _describe(services: Services, views: JobViews, jobs: Iterable[Job | None]) -> Batches:
    return services.pacer.walk(to_json(views.of(job)) if job else None for job in jobs)
