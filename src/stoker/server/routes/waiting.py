"""What the routes that wait for jobs to end have in common."""

import asyncio
from functools import partial

from stoker.engine.access import require_current
from stoker.engine.state import no_such_job
from stoker.model.access import Caller
from stoker.model.ids import Ids
from stoker.server.routes.context import ServerParts
from stoker.store.reading import Reader

_STATES_PER_PAGE = 200


def deadline_after(seconds: float | None) -> float | None:
    return None if seconds is None else asyncio.get_running_loop().time() + seconds


async def await_ends(
    services: ServerParts, caller: Caller, ids: Ids, deadline: float | None
) -> Ids:
    """Those that are not unfinished, as soon as there are any. Empty at the deadline."""
    writer, clock = services.writer, asyncio.get_running_loop().time
    with writer.watchers.watch(ids) as watch:
        while True:
            async with writer.committed_state() as state:
                require_current(state, caller)
                ended = state.jobs.absent(ids)
            if ended or not ids or (deadline is not None and clock() >= deadline):
                return ended
            await watch.wait(deadline)


async def ended_states(services: ServerParts, ids: Ids) -> dict[str, list[int]]:
    """The ids under each way of ending. Refuses one that the store does not have."""
    ends: dict[str, list[int]] = {"succeeded": [], "failed": [], "cancelled": []}
    for page in ids.pages(_STATES_PER_PAGE):
        states = await services.pacer.query(partial(Reader.states, ids=page))
        for job_id in page:
            if job_id not in states:
                raise no_such_job(job_id)
            ends.get(states[job_id], []).append(job_id)  # It may have been retried since.
    return ends
