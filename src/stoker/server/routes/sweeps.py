"""Routes that show a sweep as one thing."""

from collections.abc import AsyncIterator
from functools import partial

from fastapi import APIRouter, Response

from stoker.model.jobs import Job, Submission
from stoker.protocol.requests import JobId, Name
from stoker.protocol.views import FoundPageView, FoundView, GroupView, LineView
from stoker.server.listings import Listing, Selection, find_job, find_jobs, meant_user
from stoker.server.routes.context import Services, Viewer
from stoker.server.routes.job_queries import Brief, Limit, Offset, PageSize, Searching
from stoker.server.routes.replies import (
    Batches,
    respond,
    respond_with_list,
    respond_with_object,
    to_json,
)
from stoker.server.views.jobs import JobViews, timestamp
from stoker.store.reading import Reader

router = APIRouter(prefix="/jobs", tags=["jobs"])


@router.get("/lines", response_model=list[LineView])
async def list_lines(
    caller: Viewer,
    services: Services,
    finished: bool = False,
    queue: str | None = None,
    user: Name | None = None,
    limit: Limit = None,
    brief: Brief = False,
) -> Response:
    """As `GET /jobs`, but with one line for each sweep."""
    writer, pacer = services.writer, services.pacer
    async with writer.committed_state() as state:
        queue_id = None if queue is None else state.queue(queue).id
        selection = Selection(
            queue_id=queue_id,
            user=meant_user(state, user),
            finished=finished,
            limit=limit,
            one_per_sweep=True,
        )
        listing = Listing(state, selection)
        views = JobViews(state, services.files.logs, caller, brief)

    async def lines_of(pages: AsyncIterator[list[Job]]) -> Batches:
        async for jobs in pages:
            sweeps = [job.submission.id for job in jobs if job.submission.is_sweep]
            counts = await pacer.query(partial(_count_states, sweeps)) if sweeps else {}
            lines = (
                LineView(job=views.of(j), name=j.spec.name, states=counts.get(j.submission.id))
                for j in jobs
            )
            async for batch in pacer.walk(map(to_json, lines)):
                yield batch

    async def batches() -> Batches:
        ended = find_jobs(writer, pacer, await listing.finished_ids(pacer))
        for pages in (ended, pacer.walk(listing.unfinished())):
            async for batch in lines_of(pages):
                yield batch

    return await respond_with_list(batches())


@router.get("/grouped", response_model=FoundPageView)
async def search_grouped(
    caller: Viewer, services: Services, search: Searching, offset: Offset = 0, limit: PageSize = 50
) -> Response:
    """As `GET /jobs/search`, but with one row for each array or sweep."""
    writer, pacer = services.writer, services.pacer
    page = await pacer.scan(lambda r: r.search_grouped(search, slice(offset, offset + limit)))
    matches = dict(page.found)
    views = JobViews(writer.uncommitted_state, services.files.logs, caller, True)

    async def rows() -> Batches:
        async for jobs in find_jobs(writer, pacer, matches):
            groups = {j.id: await _group(services, j.submission) for j in jobs if matches[j.id] > 1}
            found = (
                FoundView(job=views.of(job), matches=matches[job.id], group=groups.get(job.id))
                for job in jobs
            )
            async for batch in pacer.walk(map(to_json, found)):
                yield batch

    return await respond_with_object({"total": page.submissions, "jobs": page.jobs}, "rows", rows())


@router.get("/{job_id}/group", response_model=GroupView)
async def show_group(_: Viewer, job_id: JobId, services: Services) -> Response:
    """The array or sweep that a job is in. Its jobs are at `GET /jobs/search?array=ID`."""
    return respond(await _group(services, (await find_job(services.writer, job_id)).submission))


async def _group(services: Services, submission: Submission) -> GroupView:
    spec = submission.spec
    return GroupView(
        id=submission.id,
        size=submission.size,
        name=spec.name,
        command=[] if spec.sweep == "lines" else list(spec.command),
        user=submission.user,
        submitted_at=timestamp(submission.submitted_at),
        states=await services.pacer.query(lambda reader: reader.count_states(submission.id)),
    )


def _count_states(submission_ids: list[int], reader: Reader) -> dict[int, dict[str, int]]:
    return {one: reader.count_states(one) for one in submission_ids}
