"""Routes that reach into a running job. `protocol.streams` describes the WebSockets."""

import asyncio
import shlex
from contextlib import suppress

from fastapi import APIRouter, Response, WebSocket
from pydantic import ValidationError

from stoker.engine.waits import Explainer
from stoker.errors import Forbidden, NotRunning, Refused, StokerError, Unreachable
from stoker.model import limits
from stoker.model.access import Caller, Role
from stoker.model.codec import decode
from stoker.model.jobs import ACTIVE, Job
from stoker.model.placements import Ability, Placement
from stoker.model.shells import OWN_SHELL
from stoker.model.words import about_job, count
from stoker.protocol.requests import JobId, StreamBody
from stoker.protocol.streams import CLIENT_PATH, WORKER_PATH, read_text, refusal_of, text_of
from stoker.protocol.views import ProcessView
from stoker.server.routes.context import ServerParts, Services, Viewer
from stoker.server.routes.job_queries import own_job
from stoker.server.routes.replies import respond
from stoker.server.streams import CLOSED, hang_up

router = APIRouter(prefix="/jobs", tags=["jobs"])
sockets = APIRouter()

_REQUEST_S, _LISTING_S = 10, 3
_ACTIONS = {"terminal": "attach", "enter": "enter", "port": "forward", "ports": "forward"}


@router.get("/{job_id}/processes", response_model=list[ProcessView])
async def list_processes(caller: Viewer, job_id: JobId, services: Services) -> Response:
    """The first 1,000 of a running job's processes, parents first."""
    job, body = await own_job(services, caller, job_id), StreamBody(kind="processes")
    placement = _placement_of(services, job, body)
    try:
        async with (
            asyncio.timeout(_LISTING_S),
            services.streams.call(caller, placement) as end,
        ):
            await end.send_text(text_of(**body.model_dump()))
            return respond(read_text(await end.receive_text())["processes"])
    except CLOSED:
        raise Unreachable(f"The job's worker, {placement.worker}, does not answer.") from None


@sockets.websocket(CLIENT_PATH)
async def open_stream(socket: WebSocket, job_id: JobId) -> None:
    services: ServerParts = socket.app.state.services
    await socket.accept()
    try:
        with suppress(*CLOSED):
            await _serve(services, socket, job_id, await _request(socket))
    except StokerError as error:
        if isinstance(error, Forbidden):
            detail = f"a stream into job {job_id}: {error}"
            await services.act(socket.state.caller, "refused", detail, lambda _: None)
        await hang_up(socket, refusal_of(error))
    else:
        await hang_up(socket)


@sockets.websocket(WORKER_PATH)
async def answer_stream(socket: WebSocket, stream_id: str) -> None:
    with suppress(*CLOSED):
        await socket.app.state.services.streams.answer(stream_id, socket)
    await hang_up(socket)


async def _request(socket: WebSocket) -> StreamBody:
    async with asyncio.timeout(_REQUEST_S):
        text = (await socket.receive()).get("text") or ""
    if len(text) > limits.MAX_ENTERED_BYTES:
        raise Refused("The command is over 32 KiB. Put it in a file, or send it on stdin.")
    try:
        body = decode(StreamBody, text)
    except ValueError as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else "Not JSON"
        raise Refused(f"The stream's first message is not valid: {cause}.") from None
    if body.kind == "enter":
        limits.check_command(body.command)
    return body


async def _serve(services: ServerParts, socket: WebSocket, job_id: int, body: StreamBody) -> None:
    caller: Caller = socket.state.caller
    if caller.role not in (Role.ADMIN, Role.USER):
        raise Forbidden(f"{caller.name}'s role is {caller.role}, which may not reach into jobs.")
    job = await own_job(services, caller, job_id)
    placement = _placement_of(services, job, body)
    await _audit(services, caller, job, body)
    async with services.streams.call(caller, placement) as end:
        await services.streams.join(job, socket, end, body)


async def _audit(services: ServerParts, caller: Caller, job: Job, body: StreamBody) -> None:
    action, detail = _ACTIONS.get(body.kind), f"job {job.id}"
    if body.kind == "enter":
        is_shell = tuple(body.command) == OWN_SHELL
        detail += f": {'a shell' if is_shell else shlex.join(body.command)}"
    elif body.port:
        detail += f", port {body.port}"
    use = (caller.name, caller.token, action, detail, body.use)
    if action and (not body.use or body.kind == "enter" or services.streams.needs_audit(use)):
        await services.act(caller, action, detail, lambda _: None)


def _placement_of(services: ServerParts, job: Job, body: StreamBody) -> Placement:
    state = services.writer.uncommitted_state
    if body.kind == "terminal" and not job.spec.pty:
        raise Refused(
            f"Job {job.id} has no terminal: it was submitted without --pty. See its output with "
            f"`stoker logs -f {job.id}`, or get a shell in it with `stoker enter {job.id}`."
        )
    if job.state not in ACTIVE or body.attempt not in (None, job.attempts):
        reason = Explainer(state).reason(job)
        why = about_job(job.id, reason.message) if reason else f"Job {job.id} has ended."
        raise NotRunning(f"It is not running. {why}")
    if job.live_attempt.started_at is None:
        raise NotRunning(f"Job {job.id} is still starting. Try again in a moment.")
    if body.kind == "enter" and job.pause:
        raise Refused(f"Job {job.id} is paused. To enter it, first: stoker resume {job.id}")
    placements = job.live_attempt.placements
    if body.rank >= len(placements):
        raise Refused(f"Job {job.id} has {count(len(placements), 'node')}, numbered from 0.")
    placement = placements[body.rank]
    if job.live_attempt.has_ended_on(placement):
        raise NotRunning(f"Rank {body.rank} of job {job.id} has ended. Name another with --rank.")
    abilities = state.workers[placement.worker].machine.abilities
    if placement.has_old_supervisor or Ability.STREAMS not in abilities:
        raise Refused(
            f"Job {job.id} runs under an older Stoker, which cannot do that. Upgrade its worker, "
            f"{placement.worker}, and start the job again."
        )
    return placement
