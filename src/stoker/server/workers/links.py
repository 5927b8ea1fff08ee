"""The server's end of each worker's WebSocket."""

import asyncio
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from fastapi import WebSocket, WebSocketDisconnect

from stoker.aio import race
from stoker.engine import workers
from stoker.engine.access import audit, is_current
from stoker.engine.state import State
from stoker.errors import Forbidden, Refused, StokerError
from stoker.logs.reader import end_of_log
from stoker.logs.writer import LogWriter
from stoker.model.access import Caller, Role, check_name
from stoker.model.codec import decode, encode
from stoker.model.jobs import Job
from stoker.protocol.worker import (
    CLOSE_WRONG_VERSION,
    VERSION,
    Assignment,
    Fetch,
    Orders,
    Report,
    decode_log,
)
from stoker.server.storage import Files
from stoker.server.workers.orders import Briefing
from stoker.server.writer import Writer
from stoker.settings import Settings

log = logging.getLogger(__name__)

_REFRESH_PATIENCE_S = 1.0
_FEW_WORKERS = 8


@dataclass(slots=True)
class _Link:
    socket: WebSocket
    caller: Caller
    name: str
    spool_id: str | None
    briefing: Briefing
    news: asyncio.Event = field(default_factory=asyncio.Event)
    refreshed: asyncio.Event = field(default_factory=asyncio.Event)


class Links:
    def __init__(
        self,
        writer: Writer,
        files: Files,
        settings: Settings,
        deployment: str,
        assign: Callable[[State, Job], Assignment],
    ) -> None:
        self._writer, self._files, self._settings = writer, files, settings
        self._deployment, self._assign = deployment, assign
        self._links: dict[str, _Link] = {}
        self.first_worker = asyncio.Event()
        writer.on_turn = self._wake

    async def serve(self, socket: WebSocket) -> None:
        await socket.accept()
        with suppress(WebSocketDisconnect, ConnectionError):
            try:
                if hello := await self._receive_hello(socket):
                    await self._converse(self._admit(socket, hello), hello)
            except Refused as refusal:
                await socket.send_text(encode(Orders(refusal=str(refusal))))
                await socket.close()
            except (TimeoutError, StokerError, ValueError, RecursionError) as error:
                log.info("A worker's connection ended: %.300r", error)

    async def refresh_readings(self) -> None:
        """An idle worker samples slowly, but someone who asks about GPUs means now."""
        links = list(self._links.values())
        for link in links:
            link.briefing.refresh += 1
            link.refreshed.clear()
            link.news.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_REFRESH_PATIENCE_S):
                for link in links:
                    await link.refreshed.wait()

    @contextmanager
    def asking(self, name: str, fetch: Fetch) -> Iterator[bool]:
        """Puts the fetch in a worker's next orders, and says whether it is connected."""
        fetches = self._links[name].briefing.fetches if name in self._links else {}
        fetches[fetch.id] = fetch
        self._wake([name])
        try:
            yield name in self._links
        finally:
            del fetches[fetch.id]

    def _wake(self, names: Iterable[str] | None) -> None:
        """In a large fleet, the others hear that jobs wait only when they next report."""
        for name in self._links if names is None or len(self._links) <= _FEW_WORKERS else names:
            if link := self._links.get(name):
                link.news.set()

    async def _receive_hello(self, socket: WebSocket) -> Report | None:
        message = await self._receive(socket)
        fields = json.loads(message)
        version = fields.get("version") if isinstance(fields, dict) else None
        if version == VERSION and isinstance(message, str):
            return decode(Report, message)
        reason = (
            f"it speaks protocol {version!r:.9}, and the server {VERSION}. Run one version on both."
        )
        await socket.close(CLOSE_WRONG_VERSION, reason)
        return None

    def _admit(self, socket: WebSocket, hello: Report) -> _Link:
        caller: Caller = socket.state.caller
        name = check_name(hello.name, "a worker")
        if caller.role not in (Role.WORKER, Role.ADMIN):
            raise Forbidden("It needs a worker's token, from: stoker token create NAME --worker")
        workers.check_may_join(self._writer.glimpse, name, _owner(caller))
        if name in self._links and self._links[name].spool_id != hello.machine.spool_id:
            raise Refused(
                f"Another worker named {name} is connected. Give this one another --name."
            )
        if hello.attempts and hello.deployment not in (None, self._deployment):
            raise Refused(
                "It still has jobs from another server. Let it report them there, or give it "
                "another --name."
            )
        known = {attempt.id for attempt in hello.attempts}
        briefing = Briefing(name, known, self._settings.lost_after / 3)
        return _Link(socket, caller, name, hello.machine.spool_id, briefing)

    async def _receive(self, socket: WebSocket) -> str | bytes:
        async with asyncio.timeout(self._settings.lost_after):
            message = await socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        content: str | bytes = message.get("text") or message.get("bytes") or ""
        return content

    async def _converse(self, link: _Link, hello: Report) -> None:
        name = link.name
        self._wake([name])  # so that an older connection ends
        self._links[name] = link
        try:
            try:
                await self._writer.apply(partial(_connect, link, hello))
            finally:
                self.first_worker.set()
            if known := link.briefing.known - self._live_on(name):
                link.briefing.stale += await self._writer.query(lambda r: r.ended_attempts(known))
            log.info("The worker %s has connected.", name)
            await race(self._take_messages(link), self._send_orders(link))
        finally:
            if self._links.get(name) is link:
                del self._links[name]
                log.info("The worker %s is disconnected.", name)
                await self._writer.apply(partial(self._disconnect, name))

    def _live_on(self, name: str) -> set[str]:
        worker = self._writer.glimpse.workers.get(name)
        return {job.live_attempt.id for job in worker.jobs.values()} if worker else set()

    def _disconnect(self, name: str, state: State) -> None:
        if name not in self._links:
            workers.disconnect(state, name)

    async def _take_messages(self, link: _Link) -> None:
        while True:
            message = await self._receive(link.socket)
            if isinstance(message, bytes):
                self._copy_log(link, message)
                continue
            report = decode(Report, message)
            await self._writer.apply(partial(self._apply_report, link, report))
            if report.refreshed == link.briefing.refresh:
                link.refreshed.set()

    def _apply_report(self, link: _Link, report: Report, state: State) -> None:
        if self._is_current(link, state):
            workers.report(state, link.name, report.machine, report.attempts)

    def _copy_log(self, link: _Link, message: bytes) -> None:
        attempt_id, pieces = decode_log(message)
        state = self._writer.glimpse
        if not self._is_current(link, state):
            raise ConnectionError("the worker must connect again")
        for job in state.workers[link.name].jobs.values():
            if job.live_attempt.id == attempt_id:
                with closing(self._open_log(job)) as copy:
                    for piece in pieces:
                        copy.write_at(piece.offset, piece.data, piece.stderr)

    def _open_log(self, job: Job) -> LogWriter:
        folder = self._files.log(job.id, job.live_attempt.number)
        return LogWriter.resume(str(folder), self._settings.log_limit)

    async def _send_orders(self, link: _Link) -> None:
        while True:
            async with self._writer.settled() as state:
                if not self._is_current(link, state):
                    raise ConnectionError("the worker must connect again")
                link.news.clear()
                is_first, orders = (
                    link.briefing.last is None,
                    link.briefing.next_orders(state, self._assign),
                )
                if orders and is_first:
                    offsets, queues = self._log_offsets(state, link), _queues_of(state, link)
                    orders = replace(
                        orders, deployment=self._deployment, log_offsets=offsets, queues=queues
                    )
            if orders:
                await link.socket.send_text(encode(orders))
            await link.news.wait()

    def _log_offsets(self, state: State, link: _Link) -> dict[str, int]:
        attempts = (job.live_attempt for job in state.workers[link.name].jobs.values())
        return {one.id: end_of_log(self._files.log(one.job_id, one.number)) for one in attempts}

    def _is_current(self, link: _Link, state: State) -> bool:
        """Not after a new connection, a revoked token, or a failed commit that undid reports."""
        worker = state.workers.get(link.name)
        is_latest = self._links.get(link.name) is link and worker is not None and worker.connected
        return is_latest and is_current(state, link.caller)


def _queues_of(state: State, link: _Link) -> tuple[str, ...]:
    return tuple(state.queues[queue_id].name for queue_id in state.workers[link.name].listens)


def _owner(caller: Caller) -> str | None:
    return None if caller.is_admin else caller.name


def _connect(link: _Link, hello: Report, state: State) -> None:
    is_new = link.name not in state.workers
    owner = _owner(link.caller)
    link.briefing.stale = tuple(
        workers.connect(state, link.name, hello.machine, hello.attempts, owner)
    )
    if is_new:
        audit(state, link.caller, "worker join", link.name)
