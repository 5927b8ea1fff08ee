"""Routes for queues."""

from dataclasses import replace

from fastapi import APIRouter, Response

from stoker.engine import queues
from stoker.engine.state import State
from stoker.model.queues import DEFAULT_QUEUE, Queue
from stoker.protocol.requests import NewQueueBody, QueueChangesBody
from stoker.protocol.views import QueueView
from stoker.server.routes.context import Admin, Services, Viewer
from stoker.server.routes.replies import respond

router = APIRouter(prefix="/queues", tags=["queues"])

_MOST_NOTES = 8
_NO_DEFAULT = "Warning: jobs must now name a queue. To undo that: stoker queue create default"


@router.get("", response_model=list[QueueView])
async def list_queues(_: Viewer, services: Services) -> Response:
    async with services.writer.committed_state() as state:
        return respond([_view(state, queue) for queue in state.open_queues()])


@router.post("", response_model=QueueView, status_code=201)
async def create_queue(caller: Admin, body: NewQueueBody, services: Services) -> Response:
    def create(state: State) -> QueueView:
        return _changed(state, queues.create_queue(state, body.name), None)

    return respond(await services.act(caller, "queue create", body.name, create), 201)


@router.patch("/{name:path}", response_model=QueueView)
async def change_queue(
    caller: Admin, name: str, body: QueueChangesBody, services: Services
) -> Response:
    """Rename, pause or resume it, or set its quotas, and the defaults of later submits."""

    def change(state: State) -> QueueView:
        changed = replace(state.queue(name), **body.model_dump(exclude_unset=True))
        changed = replace(changed, users=tuple(changed.users), projects=tuple(changed.projects))
        return _changed(state, queues.update_queue(state, changed), name)

    detail = f"{name}: {body.model_dump_json(exclude_unset=True)}"
    return respond(await services.act(caller, "queue set", detail, change))


@router.delete("/{name:path}", response_model=QueueView)
async def delete_queue(caller: Admin, name: str, services: Services) -> Response:
    """Only a queue with no unfinished job can be deleted."""

    def delete(state: State) -> QueueView:
        was_default = _is_default(state.queue(name))
        view = _view(state, queues.delete_queue(state, name))
        return {**view, "notes": [_NO_DEFAULT] if was_default else []}

    return respond(await services.act(caller, "queue delete", name, delete))


def _changed(state: State, queue: Queue, old_name: str | None) -> QueueView:
    """With notes on whom a new name concerns."""
    notes, name = [], queue.name
    if name != old_name:
        for worker in state.listeners(queue.id):
            if (other := worker.kept_queues.get(name, queue.id)) != queue.id:
                notes.append(
                    f"The worker {worker.name} was started with --queue {name}, so it serves this "
                    f"queue as well as {state.queues[other].name}, which had that name."
                )
        if _is_default(queue):
            notes.insert(0, f"Jobs that name no queue go to {name}.")
    return {**_view(state, queue), "notes": notes[:_MOST_NOTES]}


def _is_default(queue: Queue) -> bool:
    return not queue.deleted and DEFAULT_QUEUE in (queue.name, *queue.former_names)


def _view(state: State, queue: Queue) -> QueueView:
    tally = state.tallies[queue.id]
    return QueueView(
        name=queue.name,
        is_default=_is_default(queue),
        paused=queue.paused,
        queued=tally.queued,
        held=tally.held,
        running=tally.running,
        paused_jobs=tally.paused,
        mean_wait_s=tally.mean_wait_s(state.now),
        idle_limit_s=queue.idle_limit_s,
        default_time_s=queue.default_time_s,
        max_time_s=queue.max_time_s,
        image=queue.image,
        max_gpus=queue.max_gpus,
        max_gpus_per_user=queue.max_gpus_per_user,
        preempt=queue.preempt,
        short_time_s=queue.short_time_s,
        users=list(queue.users),
        projects=list(queue.projects),
        workers=[worker.name for worker in state.listeners(queue.id)],
    )
