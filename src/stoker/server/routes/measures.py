"""Routes for what has been measured: history, GPU-hours and Prometheus."""

import asyncio
import heapq
from typing import Annotated

from fastapi import APIRouter, Query, Response
from prometheus_client import generate_latest

from stoker.engine.state import State, no_such_job
from stoker.errors import NotFound
from stoker.metrics.history import PERIODS, tier_for
from stoker.model.limits import MAX_SECONDS
from stoker.protocol.requests import Period, Scope
from stoker.protocol.views import HistoryView, JobUsageRow, SeriesView, UsageRow
from stoker.server.monitoring.prometheus import expose
from stoker.server.routes.context import Served, Services, Viewer, respond
from stoker.server.usage import Grouping, account, account_pools, waste
from stoker.server.views.gpus import statistic_view
from stoker.server.views.jobs import timestamp

router = APIRouter(tags=["measures"])
prometheus = APIRouter(tags=["measures"])


@router.get("/history/{scope}", response_model=HistoryView)
async def history(
    _: Viewer,
    scope: Scope,
    served: Served,
    subject: str = "",
    period: Period = "3h",
) -> Response:
    """Every statistic of a queue, a worker, a `WORKER:GPU`, a job or the whole, described."""
    async with served.writer.settled() as state:
        key = stored_subject(state, scope, subject)
    return respond(await history_view(served, scope, key, period) | {"subject": subject})


async def history_view(served: Services, scope: Scope, key: str, period: Period) -> HistoryView:
    found = await served.recorder.read(scope, key, PERIODS[period])
    series = [
        SeriesView(
            **statistic_view(statistic),
            points=[(timestamp(point.at), round(point.mean, 3), point.peak) for point in points],
        )
        for statistic, points in found.items()
    ]
    step_s = tier_for(PERIODS[period]).step_s
    return HistoryView(scope=scope, subject=key, step_s=step_s, series=series)


@router.get("/usage", response_model=list[UsageRow | JobUsageRow])
async def usage(
    _caller: Viewer,
    served: Served,
    by: Grouping = "user",
    since_s: Annotated[float | None, Query(ge=0, le=MAX_SECONDS)] = None,
    most_wasteful: Annotated[int | None, Query(ge=1, le=1000)] = None,
) -> Response:
    """GPU-hours in the last `since_s` seconds, or ever. Running jobs count so far.

    `most_wasteful` keeps only that many rows: those with the most hours measured as not busy.
    """
    async with served.writer.settled() as state:
        now, queues = state.now, dict(state.queues)
        jobs = (job for worker in state.workers.values() for job in worker.jobs.values())
        live = {job.live_attempt.id: job.live_attempt.usage for job in jobs}
    since = 0.0 if since_s is None else now - since_s
    runs = await served.writer.query(lambda reader: reader.attempts_since(since))
    for _, attempt in runs:
        attempt.usage = live.get(attempt.id, attempt.usage)
    if by == "pool":
        leases = await served.writer.query(lambda reader: reader.leases_since(since))
        return respond(account_pools(runs, served.writer.glimpse.pools, leases, since, now))
    rows = await asyncio.to_thread(account, runs, by, queues, since, now)
    return respond(
        heapq.nlargest(most_wasteful, filter(waste, rows), waste) if most_wasteful else rows
    )


@prometheus.get("/metrics", response_class=Response)
async def metrics(_: Viewer, served: Served) -> Response:
    """Prometheus text."""
    async with served.writer.settled() as state:
        text = expose(state) + generate_latest(served.writer.telemetry.registry)
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")


def stored_subject(state: State, scope: Scope, subject: str) -> str:
    match scope:
        case "cluster":
            return ""
        case "queue":
            return str(state.queue(subject).id)
        case "pool":
            return str(state.fleet(subject).pool.id)
        case "worker":
            return state.worker(subject).name
        case "job":
            if not (subject.isascii() and subject.isdigit() and len(subject) < 18):
                raise NotFound(f"{subject!r} is not a job's id.")
            if not 0 < int(subject) <= state.last_job_id:
                raise no_such_job(int(subject))
            return str(int(subject))
    name, _, label = subject.partition(":")
    if not any(gpu.label == label for gpu in state.worker(name).machine.gpus):
        raise NotFound(f"{subject!r} is no WORKER:GPU. `stoker gpus` lists them.")
    return subject
