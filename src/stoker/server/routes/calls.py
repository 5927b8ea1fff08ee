"""Routes that carry a function's arguments and results. The server never looks inside them."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse

from stoker.errors import Forbidden, NotFound
from stoker.model.jobs import Job
from stoker.model.placements import rank_in
from stoker.protocol.requests import JobId
from stoker.protocol.views import StoredView
from stoker.server.routes.context import Machine, Services, Viewer
from stoker.server.routes.files import job_of_attempt
from stoker.server.routes.job_queries import own_job
from stoker.server.routes.replies import respond
from stoker.server.storage import receive

router = APIRouter(tags=["functions"])
uploads = APIRouter(tags=["functions"])  # A setting limits these.

_BYTES = "application/octet-stream"


@router.get("/jobs/{job_id}/result", response_class=FileResponse)
async def get_result(
    caller: Viewer, job_id: JobId, services: Services, any_user: bool = False
) -> Response:
    """What a function's last attempt returned or raised, pickled."""
    job = await own_job(services, caller, job_id)
    if job.user != caller.name and not any_user:
        raise Forbidden(
            f"Job {job.id} is {job.user}'s, and loading a result can run any code. If you trust "
            "it, pass any_user=True."
        )
    return FileResponse(_result_of(job, services), media_type=_BYTES)


@router.get("/attempts/{attempt_id}/call", response_class=FileResponse)
async def get_call(caller: Machine, attempt_id: str, services: Services) -> Response:
    """For the worker that the attempt is live on."""
    job = job_of_attempt(services.writer.uncommitted_state, caller, attempt_id)
    if not job.spec.call or not services.files.touch_snapshot(job.user, job.spec.call.digest):
        raise NotFound("The server no longer has its function. Submit it again.")
    return FileResponse(services.files.snapshot(job.user, job.spec.call.digest), media_type=_BYTES)


@router.get("/attempts/{attempt_id}/inputs/{job_id}", response_class=FileResponse)
async def get_input(
    caller: Machine, attempt_id: str, job_id: JobId, services: Services
) -> Response:
    """The result of another job, which the attempt takes as an argument."""
    call = job_of_attempt(services.writer.uncommitted_state, caller, attempt_id).spec.call
    ids = [job_id] if call and job_id in call.inputs else []
    for source in await services.writer.query(lambda reader: reader.jobs(ids)):
        return FileResponse(_result_of(source, services), media_type=_BYTES)
    raise NotFound(f"Job {job_id} is none of its inputs.")


@uploads.put("/attempts/{attempt_id}/result", response_model=StoredView)
async def put_result(
    caller: Machine, attempt_id: str, request: Request, services: Services
) -> Response:
    """For the worker that the attempt is live on."""
    job = job_of_attempt(services.writer.uncommitted_state, caller, attempt_id)
    path = services.files.result(job.id, job.attempts, rank_in(attempt_id))
    await receive(request.stream(), path, services.settings.result_limit)
    return respond(StoredView(stored=True))


def _result_of(job: Job, services: Services) -> Path:
    if not job.spec.call:
        raise NotFound(f"Job {job.id} ran a command, so it has no result. See its logs.")
    rank = job.attempt.decisive.rank if job.attempt else 0
    if not (path := services.files.result(job.id, job.attempts, rank)).exists():
        raise NotFound(
            f"Job {job.id} has left no result, or that has expired. A function leaves none if its "
            f"process ends before it returns, as by os._exit. See `stoker logs {job.id}`."
        )
    return path
