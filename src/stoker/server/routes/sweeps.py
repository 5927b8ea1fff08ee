"""Routes for following many jobs at once."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query, Response

from stoker.engine.access import require_current
from stoker.engine.state import no_such_job
from stoker.model.jobs import Job
from stoker.protocol.requests import MAX_INTEGER, Name, WaitBody
from stoker.protocol.views import EndedView, LineView
from stoker.server.routes.context import Served, Viewer, respond
from stoker.server.routes.job_queries import unfinished
from stoker.server.views.jobs import job_views
from stoker.store.reading import Reader

router = APIRouter(prefix="/jobs", tags=["jobs"])

_PAGE = 200


@router.get("/lines", response_model=list[LineView])
async def list_lines(
    _: Viewer,
    served: Served,
    finished: bool = False,
    queue: str | None = None,
    user: Name | None = None,
    limit: Annotated[int | None, Query(ge=1, le=MAX_INTEGER)] = None,
) -> Response:
    """As `GET /jobs`, but with one line for each sweep."""
    shown: set[int] = set()
    async with served.writer.settled() as state:
        queue_id = None if queue is None else state.queue(queue).id
        mine = (job for job in unfinished(state, queue_id) if user in (None, job.user))
        jobs = list(islice(_one_for_each_sweep(mine, shown), limit))

        def read(reader: Reader) -> list[dict[str, int] | None]:
            ended = _one_for_each_sweep(_newest(reader, queue_id, user) if finished else (), shown)
            jobs[:0] = reversed(list(islice(ended, limit and limit - len(jobs))))
            return [
                reader.count_states(j.submission.id) if j.submission.is_sweep else None
                for j in jobs
            ]

        counts = await served.writer.query(read)
        views = job_views(state, jobs, served.files.logs)
    return respond(
        [
            LineView(job=view, name=job.spec.name, states=states)
            for job, view, states in zip(jobs, views, counts, strict=True)
        ]
    )


@router.post("/ended", response_model=EndedView)
async def ended(caller: Viewer, body: WaitBody, served: Served) -> Response:
    """Those of the jobs that have finished, once any has or the time-out has run out."""
    writer, done = served.writer, []
    with suppress(TimeoutError):
        async with asyncio.timeout(None) as clock:
            while body.ids:
                async with writer.settled() as state:
                    require_current(state, caller)
                    turn_ended = writer.turn_ended
                    if done := [job_id for job_id in body.ids if job_id not in state.jobs]:
                        break
                if clock.when() is None and body.timeout_s is not None:
                    clock.reschedule(asyncio.get_running_loop().time() + body.timeout_s)
                await turn_ended.wait()
    states = await writer.query(lambda reader: reader.states(done)) if done else {}
    if unknown := set(done) - states.keys():
        raise no_such_job(min(unknown))
    ends = ("succeeded", "failed", "cancelled")
    return respond({end: [job_id for job_id in done if states[job_id] == end] for end in ends})


def _one_for_each_sweep(jobs: Iterable[Job], shown: set[int]) -> Iterator[Job]:
    for job in jobs:
        if job.submission.id not in shown:
            if job.submission.is_sweep:
                shown.add(job.submission.id)
            yield job


def _newest(reader: Reader, queue_id: int | None, user: str | None) -> Iterator[Job]:
    """Finished jobs. The rest of a sweep is passed over unread."""
    page = reader.finished_jobs(queue_id, user, _PAGE)
    while page:
        yield from page
        last = page[-1]
        below = last.submission.id if last.submission.is_sweep else last.id
        page = reader.finished_jobs(queue_id, user, _PAGE, below)
