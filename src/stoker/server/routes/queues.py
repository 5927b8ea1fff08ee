"""Routes for queues."""

from dataclasses import replace

from fastapi import APIRouter, Response

from stoker.engine import queues
from stoker.engine.state import State
from stoker.model.queues import Queue
from stoker.protocol.requests import NewQueueBody, QueueChangesBody
from stoker.protocol.views import QueueView
from stoker.server.routes.context import Admin, Services, Viewer
from stoker.server.routes.replies import respond

router = APIRouter(prefix="/queues", tags=["queues"])


@router.get("", response_model=list[QueueView])
async def list_queues(_: Viewer, services: Services) -> Response:
    async with services.writer.committed_state() as state:
        return respond([_view(state, queue) for queue in state.open_queues()])


@router.post("", response_model=QueueView, status_code=201)
async def create_queue(caller: Admin, body: NewQueueBody, services: Services) -> Response:
    view = await services.act(
        caller, "queue create", body.name, lambda s: _view(s, queues.create_queue(s, body.name))
    )
    return respond(view, 201)


@router.patch("/{name:path}", response_model=QueueView)
async def change_queue(
    caller: Admin, name: str, body: QueueChangesBody, services: Services
) -> Response:
    """Rename, pause or resume it, or set its quotas, and the defaults of later submits."""

    def change(state: State) -> QueueView:
        changed = replace(state.queue(name), **body.model_dump(exclude_unset=True))
        return _view(state, queues.update_queue(state, changed))

    detail = f"{name}: {body.model_dump_json(exclude_unset=True)}"
    return respond(await services.act(caller, "queue set", detail, change))


@router.delete("/{name:path}", response_model=QueueView)
async def delete_queue(caller: Admin, name: str, services: Services) -> Response:
    """Only a queue with no unfinished job can be deleted."""
    view = await services.act(
        caller, "queue delete", name, lambda s: _view(s, queues.delete_queue(s, name))
    )
    return respond(view)


def _view(state: State, queue: Queue) -> QueueView:
    tally = state.tallies[queue.id]
    return QueueView(
        name=queue.name,
        paused=queue.paused,
        queued=tally.queued,
        held=tally.held,
        running=tally.active,
        mean_wait_s=tally.mean_wait_s(state.now),
        idle_limit_s=queue.idle_limit_s,
        default_time_s=queue.default_time_s,
        max_time_s=queue.max_time_s,
        image=queue.image,
        max_gpus=queue.max_gpus,
        max_gpus_per_user=queue.max_gpus_per_user,
        workers=[worker.name for worker in state.listeners(queue.id)],
    )
