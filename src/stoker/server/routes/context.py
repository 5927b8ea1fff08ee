"""What every route is given."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request, Response

from stoker.engine.access import audit
from stoker.engine.state import State
from stoker.errors import Forbidden
from stoker.model.access import Caller, Role
from stoker.model.words import listing
from stoker.server.auth.browsers import Browsers
from stoker.server.auth.vault import Vault
from stoker.server.listeners import Doors
from stoker.server.monitoring.recorder import Recorder
from stoker.server.pools.drivers import Fleets
from stoker.server.storage import Files
from stoker.server.workers.links import Links
from stoker.server.writer import Recall, Writer
from stoker.settings import Settings

T = TypeVar("T")
_WORKER_START_S = 30


@dataclass(slots=True)
class Services:
    writer: Writer
    links: Links
    recorder: Recorder
    files: Files
    vault: Vault
    browsers: Browsers
    doors: Doors
    fleets: Fleets
    settings: Settings
    personal: bool  # It has one worker, which is on this machine.

    async def act(
        self,
        caller: Caller,
        action: str,
        detail: str | Callable[[T], str],
        command: Callable[[State], T],
        recall: Recall | None = None,
    ) -> T:
        """Applies a command, and puts it in the audit trail in the same transaction."""

        def audited(state: State) -> T:
            result = command(state)
            audit(state, caller, action, detail if isinstance(detail, str) else detail(result))
            return result

        return await self.writer.apply(audited, recall)


async def _services(request: Request) -> Services:
    """The first command waits for the worker, or its job could not be checked against the GPUs."""
    services: Services = request.app.state.services
    first_worker = services.links.first_worker
    if services.personal and not first_worker.is_set():
        with suppress(TimeoutError):
            async with asyncio.timeout(services.settings.device_timeout + _WORKER_START_S):
                await first_worker.wait()
        first_worker.set()
    return services


def _allow(*roles: Role) -> Any:
    async def caller_of(request: Request) -> Caller:
        caller: Caller = request.state.caller
        if not caller.is_admin and caller.role not in roles:
            who = listing([Role.ADMIN, *roles])
            raise Forbidden(f"{caller.name}'s role is {caller.role}, and this is only for {who}.")
        return caller

    return Depends(caller_of)


Served = Annotated[Services, Depends(_services)]
Anyone = Annotated[Caller, _allow(*Role)]
Viewer = Annotated[Caller, _allow(Role.USER, Role.READ_ONLY)]
Member = Annotated[Caller, _allow(Role.USER)]
Admin = Annotated[Caller, _allow()]
Machine = Annotated[Caller, _allow(Role.WORKER)]


def respond(content: object, status: int = 200) -> Response:
    """Skips FastAPI's encoder, which is slow for long lists and fails on non-UTF-8 arguments."""
    return Response(
        json.dumps(content, separators=(",", ":")), status, media_type="application/json"
    )
