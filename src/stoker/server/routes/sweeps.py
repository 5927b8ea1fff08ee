"""The list of jobs in which a sweep is one line."""

from collections.abc import AsyncIterator
from functools import partial

from fastapi import APIRouter, Response

from stoker.model.jobs import Job
from stoker.protocol.requests import Name
from stoker.protocol.views import LineView
from stoker.server.listings import Listing, Selection, find_jobs
from stoker.server.routes.context import Services, Viewer
from stoker.server.routes.job_queries import Brief, Limit
from stoker.server.routes.replies import Batches, respond_with_list, to_json
from stoker.server.views.jobs import JobViews
from stoker.store.reading import Reader

router = APIRouter(prefix="/jobs", tags=["jobs"])


@router.get("/lines", response_model=list[LineView])
async def list_lines(
    _: Viewer,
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
            queue_id=queue_id, user=user, finished=finished, limit=limit, one_per_sweep=True
        )
        listing, views = Listing(state, selection), JobViews(state, services.files.logs, brief)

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


def _count_states(submission_ids: list[int], reader: Reader) -> dict[int, dict[str, int]]:
    return {one: reader.count_states(one) for one in submission_ids}
