"""Routes that carry a job's folder to its worker, and its results back. All are .tar.gz."""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse, StreamingResponse
from starlette.requests import ClientDisconnect

from stoker.engine.state import State
from stoker.engine.upcoming import id_ahead
from stoker.errors import Forbidden, NotFound
from stoker.model.access import Caller
from stoker.model.data import Input
from stoker.model.jobs import Job
from stoker.model.limits import MAX_NODES
from stoker.model.placements import rank_in
from stoker.model.words import count
from stoker.protocol.requests import Digest, JobId
from stoker.protocol.views import PatchedView, StoredView
from stoker.protocol.worker import Fetch
from stoker.server.kept import kept_path, part_of, upload_path
from stoker.server.limits.users import check_storage
from stoker.server.listings import find_job
from stoker.server.routes.context import Machine, Member, Services, Viewer
from stoker.server.routes.job_queries import own_job
from stoker.server.routes.replies import respond
from stoker.server.storage import apply_patch, receive
from stoker.server.submit.inputs import not_kept
from stoker.server.workers.assignments import workspace_name

router = APIRouter(tags=["files"])
uploads = APIRouter(tags=["files"])  # Settings limit these.

_GZIP = "application/gzip"
_WORKER_PATIENCE_S = 30


@dataclass(slots=True)
class _Transfer:
    """Joins a worker's upload to a user's download, so that nothing is stored on the way."""

    worker: str
    blocks: asyncio.Future[AsyncIterator[bytes] | None] = field(default_factory=asyncio.Future)
    done: asyncio.Event = field(default_factory=asyncio.Event)


@router.get("/snapshots/{digest}", response_model=StoredView)
async def has_snapshot(caller: Member, digest: Digest, services: Services) -> Response:
    """Whether the caller has sent this snapshot already."""
    path = services.files.snapshot(caller.name, digest)
    is_there = services.files.touch_snapshot(caller.name, digest)
    return respond(
        StoredView(stored=is_there and await asyncio.to_thread(_digest_of, path) == digest)
    )


@uploads.put("/snapshots/{digest}", response_model=StoredView)
async def put_snapshot(
    caller: Member, digest: Digest, request: Request, services: Services
) -> Response:
    """The body is an archive of a job's folder, and `digest` its SHA-256."""
    path = services.files.snapshot(caller.name, digest)
    check_room = partial(check_storage, path.parent, caller, services.settings)
    await check_room()
    await receive(request.stream(), path, services.settings.snapshot_limit, digest, check_room)
    return respond(StoredView(stored=True))


@router.post("/snapshots/{digest}/patched", response_model=PatchedView)
async def patch_snapshot(
    caller: Member, digest: Digest, changes: Digest, services: Services
) -> Response:
    """Makes a new snapshot from this one and an archive of changes."""
    base, patch = (services.files.snapshot(caller.name, one) for one in (digest, changes))
    if not (base.exists() and patch.exists()) or digest == changes:
        raise NotFound("PUT the snapshot and its changes first.")
    await check_storage(base.parent, caller, services.settings)
    limit = services.settings.snapshot_limit
    return respond(PatchedView(digest=await asyncio.to_thread(apply_patch, base, patch, limit)))


@router.get("/attempts/{attempt_id}/files/{number}", response_class=StreamingResponse)
async def get_input_files(
    caller: Machine, attempt_id: str, number: JobId, services: Services
) -> Response:
    """One of the attempt's `--input`, counted from 0, as an archive."""
    texts = job_to_prepare(services.writer.uncommitted_state, caller, attempt_id).spec.inputs
    if number >= len(texts):
        raise NotFound(f"It has {count(len(texts), 'input')}.")
    wanted = Input.read(texts[number])
    source = await find_job(services.writer, wanted.job_id)
    archive = await kept_path(services.files.kept, source)
    if (part := await asyncio.to_thread(part_of, archive, wanted.path, wanted.place)) is None:
        raise NotFound(not_kept(source, wanted.path, archive))
    return StreamingResponse(part, media_type=_GZIP)


@router.get("/jobs/{job_id}/files", response_class=StreamingResponse)
async def fetch_files(
    caller: Viewer,
    job_id: JobId,
    request: Request,
    services: Services,
    rank: Annotated[int, Query(ge=0, lt=MAX_NODES)] = 0,
    kept: Annotated[bool, Query(description="Fall back on the server's copy.")] = True,
) -> Response:
    """What the job wrote, from its worker, or else what it kept, from the server.

    The header `Stoker-Source` says which. A worker has one rank's, and the server all.
    """
    job = await own_job(services, caller, job_id)
    workers = [job.last_worker, *[None] * (job.request.node_count - 1)]
    if job.attempt:
        workers = [one.worker for one in job.attempt.placements]
    if rank >= len(workers):
        raise NotFound(f"Job {job.id} has {count(len(workers), 'node')}, numbered from 0.")
    worker = workers[rank]
    in_place = job.spec.workspace.kind == "path"
    if worker and not in_place and (blocks := await _ask(services, request, job, worker)):
        return StreamingResponse(blocks, media_type=_GZIP, headers={"Stoker-Source": "worker"})
    if kept and (path := await kept_path(services.files.kept, job)).exists():
        return FileResponse(path, media_type=_GZIP, headers={"Stoker-Source": "server"})
    if worker is None and job.attempts:
        raise NotFound(f"Job {job.id} was queued again, and the server has no files that it kept.")
    if worker is None:
        raise NotFound(f"Job {job.id} has not run, so it has written nothing.")
    if in_place:
        folder = job.spec.workspace.path
        raise NotFound(f"Job {job.id} ran in place. What it wrote is in {folder} on {worker}.")
    known = services.writer.uncommitted_state.workers.get(worker)
    cause = (
        "no longer has them, or is too busy to answer"
        if known and known.connected
        else "is not connected"
        if known
        else "has been removed"
    )
    raise NotFound(
        f"The files of job {job.id} were on {worker}, which {cause}. The server has only what "
        "a job names with --keep."
    )


@router.get("/attempts/{attempt_id}/snapshot", response_class=FileResponse)
async def get_snapshot(caller: Machine, attempt_id: str, services: Services) -> Response:
    """For the worker that the attempt is live on."""
    job = job_to_prepare(services.writer.uncommitted_state, caller, attempt_id)
    digest = job.spec.workspace.digest
    if not digest or not services.files.touch_snapshot(job.user, digest):
        raise NotFound("The server no longer has its snapshot. Submit it again.")
    return FileResponse(services.files.snapshot(job.user, digest), media_type=_GZIP)


@router.get("/attempts/{attempt_id}/kept", response_class=FileResponse)
async def get_kept(
    caller: Machine, attempt_id: str, services: Services, unless: str | None = None
) -> Response:
    """What an earlier attempt kept, for the worker that this one is live on.

    The answer is empty if `unless` is the archive's SHA-256.
    """
    job = job_of_attempt(services.writer.uncommitted_state, caller, attempt_id)
    if not (path := await kept_path(services.files.kept, job)).exists():
        raise NotFound("The server has no files from an earlier attempt.")
    if unless and unless == await asyncio.to_thread(_digest_of, path):
        return Response()
    return FileResponse(path, media_type="application/gzip")


@uploads.put("/attempts/{attempt_id}/kept", response_model=StoredView)
async def put_kept(
    caller: Machine, attempt_id: str, request: Request, services: Services
) -> Response:
    """For the worker that the attempt is live on."""
    job = job_of_attempt(services.writer.uncommitted_state, caller, attempt_id)
    await kept_path(services.files.kept, job)  # or older parts would later be laid over this
    path = upload_path(services.files.kept, job, rank_in(attempt_id))
    await receive(request.stream(), path, services.settings.result_limit)
    return respond(StoredView(stored=True))


@uploads.put("/transfers/{transfer_id}", response_model=StoredView)
async def answer_fetch(
    caller: Machine, transfer_id: str, request: Request, services: Services
) -> Response:
    """A worker's answer to a fetch in its orders."""
    transfer = _transfer(request, services, caller, transfer_id)
    transfer.blocks.set_result(request.stream())
    await transfer.done.wait()
    return respond(StoredView(stored=False))


@router.delete("/transfers/{transfer_id}", response_model=StoredView)
async def decline_fetch(
    caller: Machine, transfer_id: str, request: Request, services: Services
) -> Response:
    """The worker no longer has those files."""
    _transfer(request, services, caller, transfer_id).blocks.set_result(None)
    return respond(StoredView(stored=False))


async def _ask(
    services: Services, request: Request, job: Job, worker: str
) -> AsyncIterator[bytes] | None:
    fetch = Fetch(
        id=os.urandom(16).hex(),
        user=job.user,
        workspace_name=workspace_name(job),
        keep=job.keep,
        of_gang=job.request.is_gang,
    )
    transfer = request.app.state.transfers[fetch.id] = _Transfer(worker)
    blocks = None
    try:
        with services.links.asking(worker, fetch) as is_connected, suppress(TimeoutError):
            if is_connected:
                blocks = await asyncio.wait_for(transfer.blocks, _WORKER_PATIENCE_S)
    finally:
        del request.app.state.transfers[fetch.id]
    return blocks and _relay(blocks, transfer.done)


async def _relay(blocks: AsyncIterator[bytes], done: asyncio.Event) -> AsyncIterator[bytes]:
    try:
        with suppress(ClientDisconnect):  # The user finds the archive incomplete.
            async for block in blocks:
                yield block
    finally:
        done.set()


def _transfer(request: Request, services: Services, caller: Caller, transfer_id: str) -> _Transfer:
    transfer: _Transfer | None = request.app.state.transfers.get(transfer_id)
    if transfer is None or transfer.blocks.done():
        raise NotFound("No one is waiting for that transfer.")
    _require_worker(services.writer.uncommitted_state, caller, transfer.worker)
    return transfer


def job_of_attempt(state: State, caller: Caller, attempt_id: str) -> Job:
    number = attempt_id.partition(".")[0]
    job = (
        state.jobs.get(int(number))
        if number.isascii() and number.isdigit() and len(number) < 20
        else None
    )
    if job and job.attempt and not job.attempt.outcome:
        for placement in job.attempt.placements:
            if placement.id == attempt_id:
                _require_worker(state, caller, placement.worker)
                return job
    raise NotFound(f"There is no live attempt {attempt_id[:40]!r}.")


def job_to_prepare(state: State, caller: Caller, attempt_id: str) -> Job:
    """As `job_of_attempt`, or one that is next in line."""
    for job_id, worker in state.upcoming.items():
        if id_ahead(job_id) == attempt_id:
            _require_worker(state, caller, worker.name)
            return state.job(job_id)
    return job_of_attempt(state, caller, attempt_id)


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _require_worker(state: State, caller: Caller, name: str) -> None:
    if not caller.is_admin and state.worker(name).owner != caller.name:
        raise Forbidden("That is for another worker.")
