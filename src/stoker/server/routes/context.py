"""What every route is given."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request

from stoker.engine import successors
from stoker.engine.access import audit
from stoker.engine.state import State
from stoker.errors import Forbidden
from stoker.model.access import Caller, Role
from stoker.model.words import listing
from stoker.server.auth.browsers import Browsers
from stoker.server.auth.vault import Vault
from stoker.server.limits.rates import Rates
from stoker.server.listeners import Listeners
from stoker.server.monitoring.recorder import Recorder
from stoker.server.pacing import Pacer
from stoker.server.pools.drivers import PoolDrivers
from stoker.server.storage import Files
from stoker.server.streams import Streams
from stoker.server.tunnels.hosts import HostKeepers
from stoker.server.workers.links import Links
from stoker.server.workers.withdrawing import without_successors
from stoker.server.writer import Recall, Writer
from stoker.settings import Settings

T = TypeVar("T")
_WORKER_START_S = 30


@dataclass(slots=True)
class ServerParts:
    writer: Writer
    links: Links
    streams: Streams
    recorder: Recorder
    files: Files
    vault: Vault
    browsers: Browsers
    listeners: Listeners
    drivers: PoolDrivers
    hosts: HostKeepers
    rates: Rates
    pacer: Pacer
    settings: Settings
    personal: bool  # It has a worker of its own, on this machine.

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
            successors.bar(state)
            result = command(state)
            audit(state, caller, action, detail if isinstance(detail, str) else detail(result))
            return result

        async with without_successors(self.writer):
            return await self.writer.apply(audited, recall)


async def _services(request: Request) -> ServerParts:
    """Waits for a personal daemon's worker, so that a first job is checked against its GPUs."""
    services: ServerParts = request.app.state.services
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


Services = Annotated[ServerParts, Depends(_services)]
Anyone = Annotated[Caller, _allow(*Role)]
Viewer = Annotated[Caller, _allow(Role.USER, Role.READ_ONLY)]
Member = Annotated[Caller, _allow(Role.USER)]
Admin = Annotated[Caller, _allow()]
Machine = Annotated[Caller, _allow(Role.WORKER)]
