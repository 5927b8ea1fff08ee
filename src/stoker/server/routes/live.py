"""What a dashboard watches: one stream of events, and every GPU at a glance."""

import asyncio
import json
from collections.abc import AsyncIterator

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from stoker.engine.access import is_current
from stoker.model.access import Caller
from stoker.protocol.views import OverviewView
from stoker.server.routes.context import Served, Services, Viewer, respond
from stoker.server.views.overview import overview

router = APIRouter(tags=["live"])

_BEAT_S = 1.0


@router.get("/overview", response_model=OverviewView)
async def show_overview(_: Viewer, served: Served) -> Response:
    async with served.writer.settled() as state:
        return respond(overview(state))


@router.get("/events", response_class=StreamingResponse)
async def stream_events(caller: Viewer, served: Served) -> StreamingResponse:
    """Server-sent events, one a second. Each has two counters that say what to ask for again.

    `commits` moves when a job, queue or worker changes, and `turns` with every new reading too.
    Nothing can be missed, so after a break it is enough to connect and ask again.
    """
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(
        _beats(caller, served), media_type="text/event-stream", headers=headers
    )


async def _beats(caller: Caller, served: Services) -> AsyncIterator[str]:
    writer = served.writer
    while is_current(writer.glimpse, caller):
        simulated = any(worker.machine.simulated for worker in writer.glimpse.workers.values())
        beat = {"commits": writer.commits, "turns": writer.turns, "simulated": simulated}
        yield f"data: {json.dumps(beat)}\n\n"
        await asyncio.sleep(_BEAT_S)
