"""Keeps a worker on each host that was added: logs in again after a break, and clears up."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import asdict
from functools import partial

from stoker.aio import race
from stoker.engine import hosts
from stoker.errors import Refused, StokerError
from stoker.model.hosts import Host
from stoker.model.workers import Worker
from stoker.server.auth.vault import Vault
from stoker.server.tunnels.landings import Landing, land
from stoker.server.tunnels.ssh import Tunnels
from stoker.server.writer import Writer

log = logging.getLogger(__name__)

_LOOK_S, _GLANCE_S = 0.5, 0.05
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 30
_SET_UP_MINUTES = 15


class HostKeepers:
    def __init__(self, writer: Writer, vault: Vault, tunnels: Tunnels, deployment: str) -> None:
        self.writer, self._vault, self._tunnels = writer, vault, tunnels
        self._deployment = deployment
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self.changing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by name

    def start_all(self) -> None:
        for name in self.writer.uncommitted_state.hosts:
            self.restart(name)

    def restart(self, name: str) -> asyncio.Future[str | Refused]:
        """Logs in afresh. Gives the worker's folder once that has joined, or why it has not."""
        if old := self._tasks.get(name):
            old.cancel()
        keeper = _Keeper(self, name)
        self._tasks[name] = asyncio.create_task(keeper.run())
        return keeper.first_outcome

    def land(self, host: Host, remove: bool) -> AbstractAsyncContextManager[Landing]:
        token = "" if remove else self._vault.open(host.sealed_token)
        grant = {"name": host.name, "token": token, "flags": asdict(host.flags)}
        order = {"grant": grant, "deployment": self._deployment, "remove": remove}
        return land(self._tunnels, host, order)


class _Keeper:
    def __init__(self, keepers: HostKeepers, name: str) -> None:
        self._keepers, self._writer, self._name = keepers, keepers.writer, name
        self.first_outcome: asyncio.Future[str | Refused] = asyncio.Future()
        self._pause_s, self._has_landed = _FIRST_PAUSE_S, False

    @property
    def _host(self) -> Host | None:
        return self._writer.uncommitted_state.hosts.get(self._name)

    @property
    def _worker(self) -> Worker | None:
        return self._writer.uncommitted_state.workers.get(self._name)

    def _is_to_go(self) -> bool:
        host, worker = self._host, self._worker
        return host is None or (host.is_leaving and not (worker and worker.jobs))

    async def run(self) -> None:
        while host := self._host:
            was_to_go = self._is_to_go()
            try:
                if was_to_go:
                    await self._remove(host)
                else:
                    await race(self._serve(host), _until(self._is_to_go, _LOOK_S))
            except Exception as error:  # noqa: BLE001 - one host must not stop the server
                await self._fail(host, _in_words(error))
                await self._rest(was_to_go)
        self._conclude(Refused("It was removed meanwhile."))

    async def _serve(self, host: Host) -> None:
        began, self._has_landed = self._worker and self._worker.connected_at, False

        def has_joined() -> bool:
            return bool((now := self._worker) and now.connected and now.connected_at != began)

        async with asyncio.timeout(60 * _SET_UP_MINUTES) as limit:
            async with self._keepers.land(host, remove=False) as landing:
                self._has_landed = True
                folder = await landing.open_tunnel()
                await race(landing.hear(), _until(has_joined, _GLANCE_S))
                limit.reschedule(None)
                self._pause_s = _FIRST_PAUSE_S
                self._note_problem(None)
                self._conclude(folder)
                await landing.hear()

    async def _remove(self, host: Host) -> None:
        async with self._keepers.land(host, remove=True) as landing:
            await landing.hear()
        await self._writer.apply(partial(hosts.drop, name=self._name))

    async def _fail(self, host: Host, problem: str) -> None:
        """One that has never joined is given up, and leaves nothing behind."""
        if self._worker is None:
            if self._has_landed:
                with suppress(StokerError):
                    await self._remove(host)
            with suppress(StokerError):
                await self._writer.apply(partial(hosts.drop, name=self._name))
        self._note_problem(problem)
        self._conclude(Refused(problem))

    async def _rest(self, was_to_go: bool) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._pause_s):
                await _until(lambda: self._is_to_go() != was_to_go, _LOOK_S)
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)

    def _note_problem(self, problem: str | None) -> None:
        if worker := self._worker:
            if problem and problem != worker.tunnel_problem:
                log.warning("The tunnel to %s is down. %s", self._name, problem)
            worker.tunnel_problem = problem

    def _conclude(self, outcome: str | Refused) -> None:
        if not self.first_outcome.done():
            self.first_outcome.set_result(outcome)


async def _until(condition: Callable[[], bool], look_s: float) -> None:
    while not condition():
        await asyncio.sleep(look_s)


def _in_words(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"Its worker did not join within {_SET_UP_MINUTES} minutes."
    return str(error) if isinstance(error, StokerError) else f"It failed unexpectedly: {error!r}."
