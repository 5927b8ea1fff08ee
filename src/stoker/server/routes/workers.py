"""Routes for workers and their GPUs."""

from fastapi import APIRouter, Response

from stoker.engine.workers import forget, set_drained
from stoker.protocol.requests import DrainBody
from stoker.protocol.views import GpuView, WorkerView
from stoker.server.routes.context import Admin, Served, Viewer, respond
from stoker.server.views.gpus import gpu_views, worker_view

router = APIRouter(tags=["workers"])


@router.get("/workers", response_model=list[WorkerView])
async def list_workers(_: Viewer, served: Served, fresh: bool = True) -> Response:
    """With `fresh`, the workers are first asked to read their GPUs."""
    if fresh:
        await served.links.refresh_readings()
    async with served.writer.settled() as state:
        return respond([worker_view(state, worker) for worker in state.workers.values()])


@router.get("/gpus", response_model=list[GpuView])
async def list_gpus(
    _: Viewer, served: Served, fresh: bool = True, worker: str | None = None
) -> Response:
    """Every GPU that a worker offers, with who holds it."""
    if fresh:
        await served.links.refresh_readings()
    async with served.writer.settled() as state:
        named = state.workers.values() if worker is None else [state.worker(worker)]
        return respond([gpu for one in named for gpu in gpu_views(state, one)])


@router.post("/workers/{name:path}/drain", response_model=WorkerView)
async def drain(caller: Admin, name: str, body: DrainBody, served: Served) -> Response:
    """A drained worker or GPU finishes what it runs, and starts nothing.

    Undraining also puts a GPU that had a fault back in service.
    """
    view = await served.act(
        caller,
        "drain" if body.drained else "undrain",
        f"{name}:{body.gpu}" if body.gpu else name,
        lambda state: worker_view(state, set_drained(state, name, body.gpu, body.drained)),
    )
    return respond(view)


@router.delete("/workers/{name}", response_model=WorkerView)
async def forget_worker(caller: Admin, name: str, served: Served) -> Response:
    """For a worker that is gone for good. Its jobs are queued again, and its name is free."""
    view = await served.act(caller, "forget", name, lambda s: worker_view(s, forget(s, name)))
    return respond(view)
