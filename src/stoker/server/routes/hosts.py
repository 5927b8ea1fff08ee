"""Routes that add and remove workers over SSH."""

import os
import re
from functools import partial

from fastapi import APIRouter, Response

from stoker.engine import hosts
from stoker.engine.state import State
from stoker.errors import Refused
from stoker.model.access import digest_of
from stoker.model.codec import decode
from stoker.model.hosts import Host, WorkerFlags
from stoker.model.workers import Worker
from stoker.protocol.hosts import AddedView, HostBody, WorkerFlagsBody
from stoker.protocol.views import WorkerView
from stoker.server.auth.identity import new_token_text
from stoker.server.auth.vault import Vault
from stoker.server.routes.context import Admin, Services
from stoker.server.routes.replies import respond
from stoker.server.views.departures import describe_departure
from stoker.server.views.gpus import worker_view

router = APIRouter(prefix="/workers", tags=["workers"])

_TARGET = re.compile(r"(?:\w[\w.@-]*@)?(\w[\w.-]*|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]+)", re.ASCII)


@router.post("", response_model=AddedView)
async def add_worker(caller: Admin, body: HostBody, services: Services) -> Response:
    """Installs a worker over SSH, and answers once it has joined. A repeat replaces its flags."""
    host, keepers = _read(body, services.vault), services.hosts
    add = partial(hosts.add, caller=caller, host=host)
    async with keepers.changing[host.name]:
        before = await services.act(caller, "worker add", f"{host.name} at {host.target}", add)
        outcome = await keepers.restart(host.name)
        if isinstance(outcome, Refused):
            if before:
                await services.writer.apply(partial(hosts.go_back, before=before))
                await keepers.restart(host.name)
            raise Refused(f"{host.target} was not {'changed' if before else 'added'}. {outcome}")
    async with services.writer.committed_state() as state:
        worker = state.worker(host.name)
        view, notes = worker_view(state, worker), _notes(worker, services.personal and not before)
    notes += ["Its removal is called off."] * bool(before and before.is_leaving)
    return respond(AddedView(worker=view, folder=outcome, is_new=not before, notes=notes))


@router.post("/{name}/remove", response_model=WorkerView, status_code=202)
async def remove_worker(caller: Admin, name: str, services: Services) -> Response:
    """Drains it. When its jobs have ended it is stopped, and its folder is deleted."""

    def begin(state: State) -> WorkerView:
        hosts.begin_removal(state, name)
        view = worker_view(state, state.worker(name))
        view["notes"] = list(describe_departure(state, name))
        return view

    return respond(await services.act(caller, "worker remove", name, begin), 202)


def _read(body: HostBody, vault: Vault) -> Host:
    if not (target := _TARGET.fullmatch(body.target)):
        raise Refused(
            f"{body.target[:80]!r} is not [USER@]HOST. A port or a jump host goes in ssh's config."
        )
    if odd := re.search(r"[][\\$%:]", body.home or ""):
        raise Refused(f"--home has a {odd[0]!r}, which ssh or Python cannot take. Name another.")
    if body.ssh_config and not (os.path.isabs(body.ssh_config) and os.path.isfile(body.ssh_config)):
        raise Refused(f"The server has no file {body.ssh_config}. It is the server that logs in.")
    flags, token = body.model_dump_json(include={*WorkerFlagsBody.model_fields}), new_token_text()
    return Host(
        name=body.name or _name_for(target[1]),
        target=body.target,
        sealed_token=vault.seal(token),
        token_digest=digest_of(token),
        ssh_config=body.ssh_config,
        ssh_agent=body.ssh_agent,
        python=body.python,
        home=body.home,
        flags=decode(WorkerFlags, flags),
    )


def _name_for(host: str) -> str:
    is_address = ":" in host or host.replace(".", "").isdigit()
    return re.sub(r"[.:]+", "-", host).strip("-") if is_address else host.partition(".")[0]


def _notes(worker: Worker, is_new_to_a_daemon: bool) -> list[str]:
    notes = []
    if worker.machine.jobs_end_at_logout:
        notes.append(
            "Warning: systemd there ends an account's processes when it logs out, and so its jobs "
            "when the tunnel drops. Run there: loginctl enable-linger"
        )
    if is_new_to_a_daemon:
        notes.append(
            "A job that may run there takes a snapshot of its folder, and not your variables. "
            "Build its environment with --setup, or keep it to one machine with --worker."
        )
    return notes
