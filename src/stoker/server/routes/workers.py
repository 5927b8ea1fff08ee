"""Routes for workers and their GPUs."""

from fastapi import APIRouter, Response

from stoker.engine import hosts
from stoker.engine.state import State
from stoker.engine.workers import forget, set_drained
from stoker.model.words import natural, printable
from stoker.protocol.requests import DrainBody
from stoker.protocol.views import GpuView, WorkerView
from stoker.server.routes.context import Admin, Services, Viewer
from stoker.server.routes.replies import respond, respond_with_list, to_json
from stoker.server.views.departures import describe_departure
from stoker.server.views.gpus import gpu_views, worker_view
from stoker.server.views.undrain import describe_undrain, shut_gpus

router = APIRouter(tags=["workers"])


@router.get("/workers", response_model=list[WorkerView])
async def list_workers(_: Viewer, services: Services, fresh: bool = True) -> Response:
    """With `fresh`, the workers are first asked to read their GPUs, unless there are over 64."""
    if fresh:
        await services.links.refresh_readings()
    async with services.writer.committed_state() as state:
        workers = sorted(state.workers.values(), key=lambda worker: natural(worker.name))
    views = (to_json(worker_view(state, worker)) for worker in workers)
    return await respond_with_list(services.pacer.walk(views))


@router.get("/gpus", response_model=list[GpuView])
async def list_gpus(
    _: Viewer, services: Services, fresh: bool = True, worker: str | None = None
) -> Response:
    """Every GPU that a worker offers, with who holds it."""
    if fresh:
        await services.links.refresh_readings(worker)
    async with services.writer.committed_state() as state:
        named = list(state.workers.values()) if worker is None else [state.worker(worker)]
    views = (to_json(gpu) for one in named for gpu in gpu_views(state, one))
    return await respond_with_list(services.pacer.walk(views))


@router.post("/workers/{name:path}/drain", response_model=WorkerView)
async def drain(caller: Admin, name: str, body: DrainBody, services: Services) -> Response:
    """A drained worker or GPU finishes what it runs, and starts nothing.

    Undraining also puts a GPU that had a fault back in service, unless `only_drain` is set.
    """

    reason = body.reason and printable(body.reason)

    def change(state: State) -> dict[str, str]:
        before = shut_gpus(state.worker(name))
        set_drained(state, name, body.gpu, body.drained, body.only_drain, reason)
        if not (body.drained or body.gpu):
            hosts.call_off_removal(state, name)
        return before

    verb, target = (
        "drain" if body.drained else "undrain",
        f"{name}:{body.gpu}" if body.gpu else name,
    )
    before = await services.act(caller, verb, f"{target}: {reason}" if reason else target, change)
    if before and not body.drained:  # A fault that is still there shows in the next reading.
        await services.links.refresh_readings(name)
    async with services.writer.committed_state() as state:
        worker = state.worker(name)
        notes = [] if body.drained else list(describe_undrain(worker, body.gpu, before))
        return respond(worker_view(state, worker) | {"notes": notes})


@router.delete("/workers/{name}", response_model=WorkerView)
async def forget_worker(caller: Admin, name: str, services: Services) -> Response:
    """For a worker that is gone for good. Its jobs are queued again, and its name is free."""

    def change(state: State) -> WorkerView:
        view = worker_view(state, forget(state, name))
        hosts.drop(state, name)
        view["notes"] = list(describe_departure(state, name))
        return view

    return respond(await services.act(caller, "forget", name, change))
