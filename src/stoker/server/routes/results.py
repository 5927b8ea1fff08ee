"""Routes for choosing among runs: a row for each job, and the curves of their metrics."""

import asyncio
from collections.abc import AsyncIterator
from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Query, Response

from stoker.curves.store import as_points
from stoker.model.jobs import Job
from stoker.model.limits import MAX_CURVES, MAX_JOBS_AT_ONCE
from stoker.model.ranges import parse_ranges, without_repeats
from stoker.model.results import columns_of, in_order
from stoker.protocol.requests import Name
from stoker.protocol.views import CurveView, ResultsView, ResultView
from stoker.server.listings import find_job, find_jobs
from stoker.server.routes.context import Services, Viewer
from stoker.server.routes.job_queries import Limit, Offset
from stoker.server.routes.replies import Batches, respond_with_list, respond_with_object, to_json
from stoker.server.views.jobs import cost_of, ran_s_of

router = APIRouter(tags=["results"])

JobList = Annotated[str, Query(max_length=8000, description="Ids and ranges, as in `4-9,12`.")]
_MOST_IN_A_LABEL = 4


@router.get("/results", response_model=ResultsView)
async def list_results(
    _: Viewer,
    services: Services,
    ids: JobList,
    sort: Annotated[Name | None, Query(description="A metric, a parameter or a figure.")] = None,
    desc: bool = False,
    offset: Offset = 0,
    limit: Limit = None,
) -> Response:
    """Each job's parameters, the last value of each metric, and what it used."""
    now, rows = services.writer.uncommitted_state.now, list[ResultView]()
    async for jobs in _find(services, ids, MAX_JOBS_AT_ONCE):
        rows += await services.pacer.collect(_row(services, job, now) for job in jobs)
    parameters, metrics = columns_of(rows)
    page = (in_order(rows, sort, desc) if sort else rows)[offset:][:limit]
    fields = {"total": len(rows), "parameters": parameters, "metrics": metrics}
    return await respond_with_object(fields, "rows", services.pacer.walk(map(to_json, page)))


@router.get("/curves", response_model=list[CurveView])
async def list_curves(
    _: Viewer,
    services: Services,
    ids: JobList,
    metric: Name,
    points: Annotated[int | None, Query(ge=2, description="Average down to so many.")] = None,
) -> Response:
    """One metric of each job, in the order in which it was reported. NaN is null."""

    async def batches() -> Batches:
        async for jobs in _find(services, ids, MAX_CURVES):
            for job in jobs:
                curve = await asyncio.to_thread(curve_view, services, job, metric, points)
                yield [await asyncio.to_thread(to_json, curve)]

    return await respond_with_list(batches())


async def curve_views(services: Services, ids: str, metric: str, points: int) -> list[CurveView]:
    return [
        await asyncio.to_thread(curve_view, services, job, metric, points)
        async for jobs in _find(services, ids, MAX_CURVES)
        for job in jobs
    ]


def curve_view(services: Services, job: Job, metric: str, points: int | None) -> CurveView:
    words = [f"{name}={value}" for name, value in _parameters(job).items()][:_MOST_IN_A_LABEL]
    numbers = services.files.curves_of(job.id).read(metric)
    return CurveView(
        id=job.id, label=" ".join(words) or job.name, points=as_points(numbers, points)
    )


async def _find(services: Services, ids: str, most: int) -> AsyncIterator[list[Job]]:
    """One that has expired is left out, unless all have."""
    spans = without_repeats(parse_ranges(ids, most, "job ids"), most) or []
    is_empty = True
    async for jobs in find_jobs(services.writer, services.pacer, chain(*spans)):
        is_empty &= not jobs
        yield jobs
    if is_empty:
        await find_job(services.writer, spans[0][0])


def _row(services: Services, job: Job, now: float) -> ResultView:
    attempt = job.attempt
    return ResultView(
        id=job.id,
        name=job.name,
        state=job.state.value,
        parameters=_parameters(job),
        metrics=services.files.curves_of(job.id).last_values() if job.attempts else {},
        ran_s=ran_s_of(attempt, now) if attempt else None,
        vram_peak_bytes=attempt.usage.vram_peak_bytes if attempt else None,
        cost=cost_of(job, now),
    )


def _parameters(job: Job) -> dict[str, str]:
    return job.parameters or ({} if job.array_index is None else {"index": str(job.array_index)})
