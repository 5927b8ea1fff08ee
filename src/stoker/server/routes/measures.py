"""Routes for what has been measured: history, GPU-hours and Prometheus."""

import heapq
import math
from collections.abc import AsyncIterator
from functools import cache
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from prometheus_client import generate_latest

from stoker.engine.state import State, no_such_job
from stoker.errors import NotFound
from stoker.metrics.history import PERIODS, tier_for
from stoker.model.limits import MAX_SECONDS
from stoker.protocol.requests import Period, Scope
from stoker.protocol.views import HistoryView, JobUsageRow, SeriesView, UsageRow
from stoker.server.monitoring.figures import present_figures
from stoker.server.monitoring.prometheus import expose
from stoker.server.routes.context import Services, Viewer
from stoker.server.routes.replies import respond, respond_with_list, respond_with_text, to_json
from stoker.server.usage import UsageReport
from stoker.server.views.gpus import statistic_view
from stoker.server.views.jobs import timestamp
from stoker.server.views.usage import waste

router = APIRouter(tags=["measures"])
prometheus = APIRouter(tags=["measures"])


@router.get("/history/{scope}", response_model=HistoryView)
async def history(
    _: Viewer,
    scope: Scope,
    services: Services,
    subject: str = "",
    period: Period = "3h",
) -> Response:
    """Every statistic of a queue, a worker, a `WORKER:GPU`, a job or the whole, described.

    The period `all` is the subject's own, and for a young job has every sample.
    """
    async with services.writer.committed_state() as state:
        key = stored_subject(state, scope, subject)
    return respond(await history_view(services, scope, key, period) | {"subject": subject})


async def history_view(services: Services, scope: Scope, key: str, period: Period) -> HistoryView:
    recorder = services.recorder
    if young := recorder.young_jobs.get(int(key)) if (scope, period) == ("job", "all") else None:
        found, step_s = young.points(), math.ceil(young.step_s)
    else:
        period_s = await recorder.age_s(scope, key) if period == "all" else PERIODS[period]
        found, step_s = await recorder.read(scope, key, period_s), tier_for(period_s).step_s
    async with services.writer.committed_state() as state:
        present, now = present_figures(state, scope, key), state.now
    stamp = cache(timestamp)  # The series have the same times.
    series = [
        SeriesView(
            **statistic_view(statistic),
            points=[(stamp(point.at), round(point.mean, 3), point.peak) for point in points],
            present=present.get(statistic.name),
        )
        for statistic, points in found.items()
    ]
    return HistoryView(
        scope=scope,
        subject=key,
        step_s=step_s,
        are_means=not young,
        now=timestamp(now),
        series=series,
    )


@router.get("/usage", response_model=list[UsageRow | JobUsageRow])
async def usage(
    _caller: Viewer,
    services: Services,
    by: Literal["user", "queue", "job", "pool", "project"] = "user",
    since_s: Annotated[float | None, Query(ge=0, le=MAX_SECONDS)] = None,
    most_wasteful: Annotated[int | None, Query(ge=1, le=1000)] = None,
) -> Response:
    """GPU-hours in the last `since_s` seconds, or ever. Running jobs count so far.

    `most_wasteful` keeps only that many rows: those with the most hours measured as not busy.
    """
    report = await UsageReport.of_last(since_s, services.writer, services.pacer)
    if by != "job":
        rows = await (report.by_pool() if by == "pool" else report.by_group(by))
        most = most_wasteful
        return respond(heapq.nlargest(most, filter(waste, rows), waste) if most else rows)
    if most_wasteful:
        return respond(await report.most_wasteful_jobs(most_wasteful))
    return await respond_with_list(
        list(map(to_json, rows)) async for rows in report.by_job() if rows
    )


@prometheus.get("/metrics", response_class=Response)
async def metrics(_: Viewer, services: Services) -> Response:
    """Prometheus text."""

    async def parts() -> AsyncIterator[str]:
        async for batch in services.pacer.walk(expose(services.writer.uncommitted_state)):
            yield "".join(batch)
        yield generate_latest(services.writer.telemetry.registry).decode()

    return await respond_with_text(parts(), "text/plain; version=0.0.4; charset=utf-8")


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
