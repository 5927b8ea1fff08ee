"""What a dashboard watches: one stream of events, and every GPU at a glance."""

import asyncio
import json
import time
from collections.abc import AsyncIterator

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from stoker.engine.access import is_current
from stoker.model.access import Caller
from stoker.protocol.views import OverviewView
from stoker.server.routes.context import Services, Viewer
from stoker.server.routes.replies import respond_with_object, to_json
from stoker.server.views.overview import machine_views, summary

router = APIRouter(tags=["live"])

_BEAT_S = 1.0


@router.get("/overview", response_model=OverviewView)
async def show_overview(_: Viewer, services: Services) -> Response:
    async with services.writer.committed_state() as state:
        fields, machines = summary(state), machine_views(state)
    return await respond_with_object(fields, "workers", services.pacer.walk(map(to_json, machines)))


@router.get("/events", response_class=StreamingResponse)
async def stream_events(caller: Viewer, services: Services) -> StreamingResponse:
    """Server-sent events, one a second. Each has two counters that say what to ask for again.

    `commits` moves when a job, queue or worker changes, and `turns` with every new reading too.
    Nothing can be missed, so after a break it is enough to connect and ask again.
    """
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(
        _beats(caller, services), media_type="text/event-stream", headers=headers
    )


async def _beats(caller: Caller, services: Services) -> AsyncIterator[str]:
    writer = services.writer
    while is_current(writer.uncommitted_state, caller):
        simulated = any(
            worker.machine.simulated for worker in writer.uncommitted_state.workers.values()
        )
        beat = {
            "commits": writer.commits,
            "turns": writer.turns,
            "simulated": simulated,
            "now": time.time(),
        }
        yield f"data: {json.dumps(beat)}\n\n"
        await asyncio.sleep(_BEAT_S)
