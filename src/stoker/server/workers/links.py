"""The server's end of each worker's WebSocket."""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from stoker.aio import race
from stoker.engine import workers
from stoker.engine.access import audit, is_current
from stoker.engine.state import State
from stoker.engine.successors import offer_of
from stoker.errors import Forbidden, Refused, StokerError
from stoker.logs.reader import end_of_log
from stoker.logs.writer import LogWriter
from stoker.model.access import Caller, Role, check_name
from stoker.model.codec import decode, encode
from stoker.model.jobs import JobState
from stoker.model.machines import Machine
from stoker.model.placements import attempt_in
from stoker.model.reports import AttemptReport
from stoker.model.workers import Worker
from stoker.protocol.worker import (
    CLOSE_WRONG_VERSION,
    VERSION,
    Fetch,
    Orders,
    Report,
    StreamOrder,
    decode_log,
)
from stoker.server.limits.json_parts import MAX_REPORT_KEYS, JsonCounter
from stoker.server.storage import Files
from stoker.server.workers import points
from stoker.server.workers.copies import hold_if_copied
from stoker.server.workers.link import Link
from stoker.server.workers.orders import Assign, OrderTracker
from stoker.server.writer import Writer
from stoker.settings import Settings
from stoker.store.reading import Reader

log = logging.getLogger(__name__)

_REFRESH_PATIENCE_S = 1.0
_FEW_WORKERS, _MOST_REFRESHED = 8, 64


class Links:
    def __init__(
        self,
        writer: Writer,
        files: Files,
        settings: Settings,
        deployment: str,
        assign: Assign,
    ) -> None:
        self._writer, self._files, self._settings = writer, files, settings
        self._deployment, self._assign = deployment, assign
        self._own_deployments = files.note_deployment(deployment)
        self._links: dict[str, Link] = {}
        self.first_worker = asyncio.Event()
        self.on_report: Callable[[Worker, State], None] = lambda *_: None
        writer.on_turn = self._wake

    async def serve(self, socket: WebSocket) -> None:
        await socket.accept()
        with suppress(WebSocketDisconnect, ConnectionError):
            try:
                if hello := await self._receive_hello(socket):
                    await self._converse(await self._admit(socket, hello), hello)
            except Refused as refusal:
                await socket.send_text(encode(Orders(refusal=str(refusal))))
                await socket.close()
            except ValidationError as error:  # Its text would list every fault.
                log.info("A worker sent a message that is not a valid %s.", error.title)
            except (TimeoutError, StokerError, ValueError, RecursionError) as error:
                log.info("A worker's connection ended: %.300r", error)

    async def refresh_readings(self, only: str | None = None) -> None:
        """Asks workers to read their GPUs now, and waits a moment. Idle ones sample slowly."""
        links = [link for name, link in self._links.items() if only in (None, name)]
        if len(links) > _MOST_REFRESHED:  # Their reports, all at once, would hold up scheduling.
            return
        for link in links:
            link.ask_for_readings()
        with suppress(TimeoutError):
            async with asyncio.timeout(_REFRESH_PATIENCE_S):
                for link in links:
                    await link.refreshed.wait()

    @contextmanager
    def asking(self, name: str, fetch: Fetch) -> Iterator[bool]:
        """Puts the fetch in a worker's next orders, and says whether it is connected."""
        fetches = self._links[name].tracker.fetches if name in self._links else {}
        fetches[fetch.id] = fetch
        self._wake([name])
        try:
            yield name in self._links
        finally:
            del fetches[fetch.id]

    @contextmanager
    def calling(self, name: str, stream: StreamOrder) -> Iterator[Link | None]:
        """Puts the stream in a worker's next orders. Gives its link, if it is connected."""
        link = self._links.get(name)
        streams = link.tracker.streams if link else {}
        streams[stream.id] = stream
        if link:
            link.news.set()
        try:
            yield link
        finally:
            streams.pop(stream.id, None)

    def _wake(self, names: Iterable[str] | None) -> None:
        """Has orders sent to these workers, or to all.

        In a small fleet all are always sent them.
        """
        for name in self._links if names is None or len(self._links) <= _FEW_WORKERS else names:
            if link := self._links.get(name):
                link.news.set()

    async def _receive_hello(self, socket: WebSocket) -> Report | None:
        message = await self._receive(socket)
        if socket.state.caller.role not in (Role.WORKER, Role.ADMIN):
            raise Forbidden("It needs a worker's token, from: stoker token create NAME --worker")
        fields = json.loads(message) if isinstance(message, str) else None
        version = fields.get("version") if isinstance(fields, dict) else None
        if version == VERSION and isinstance(message, str):
            return decode(Report, message)
        reason = (
            f"it speaks protocol {version!r:.9}, and the server {VERSION}. Run one version on both."
        )
        await socket.close(CLOSE_WRONG_VERSION, reason)
        return None

    async def _admit(self, socket: WebSocket, hello: Report) -> Link:
        caller: Caller = socket.state.caller
        name = check_name(hello.name, "a worker")
        workers.check_may_join(self._writer.uncommitted_state, name, _owner(caller))
        if hello.attempts and hello.deployment not in (None, *self._own_deployments):
            raise Refused(
                "It still has jobs from another server. Let it report them there, or give it "
                "another --name."
            )
        await self._require_name_is_free(name, hello.machine)
        if not hello.personal:
            workers.check_is_no_copy(self._writer.uncommitted_state, name, hello.machine)
        known = {attempt.id for attempt in hello.attempts}
        tracker = OrderTracker(name, known, self._settings.lost_after / 3)
        return Link(socket, caller, name, hello.machine, bool(hello.personal), tracker)

    async def _require_name_is_free(self, name: str, machine: Machine) -> None:
        """Refuses a name whose holder still answers. Its connection may have outlasted a reset."""
        asked = None
        while (holder := self._links.get(name)) and holder is not asked:
            if holder.machine.spool_id != machine.spool_id:
                raise Refused(
                    f"Another worker named {name} is connected. Give this one another --name."
                )
            if not holder.is_surely_replaced_by(machine) and await holder.answers():
                raise Refused(
                    f"Another worker named {name} is connected, and one's home is a copy of the "
                    "other's. Give this one another --name."
                )
            asked = holder

    async def _receive(self, socket: WebSocket) -> str | bytes:
        async with asyncio.timeout(self._settings.lost_after):
            message = await socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        content: str | bytes = message.get("text") or message.get("bytes") or ""
        text = content.encode() if isinstance(content, str) else content.partition(b"\n")[0]
        JsonCounter(MAX_REPORT_KEYS).feed(text)  # A log's message has JSON on its first line.
        return content

    async def _converse(self, link: Link, hello: Report) -> None:
        name = link.name
        self._wake([name])  # so that an older connection ends
        if name in self._links:
            link.ousted_another_at = time.monotonic()
        self._links[name] = link
        try:
            try:
                await self._writer.apply(partial(_connect, link, hello))
            finally:
                if link.is_personal:
                    self.first_worker.set()
            live = self._live_on(name)
            if others := [attempt for attempt in hello.attempts if attempt.id not in live]:
                link.tracker.stale += await self._writer.query(partial(_given_up, others))
            log.info("The worker %s has connected.", name)
            await race(self._take_messages(link), self._send_orders(link))
        finally:
            link.closed.set()
            if self._links.get(name) is link:
                del self._links[name]
                log.info("The worker %s is disconnected.", name)
                await self._writer.apply(partial(self._disconnect, name))

    def _live_on(self, name: str) -> set[str]:
        worker = self._writer.uncommitted_state.workers.get(name)
        return {placement.id for _, placement in worker.placements()} if worker else set()

    def _disconnect(self, name: str, state: State) -> None:
        if name not in self._links:
            workers.disconnect(state, name)

    async def _take_messages(self, link: Link) -> None:
        while True:
            message = await self._receive(link.socket)
            link.heard.set()
            if isinstance(message, bytes):
                self._copy_log(link, message)
                continue
            report = decode(Report, message)
            if not link.is_personal:
                await self._sync_logs(link, report)
            ended = {attempt.id for attempt in report.attempts if attempt.outcome}
            if ended and (worker := self._writer.uncommitted_state.workers.get(link.name)):
                await points.sync_points(self._files, worker, ended)
            await self._writer.apply(partial(self._apply_report, link, report))
            if report.refreshed == link.tracker.refresh:
                link.refreshed.set()

    def _apply_report(self, link: Link, report: Report, state: State) -> None:
        if self._is_current(link, state):
            workers.report(state, link.name, report.machine, report.attempts, report.declined)
            self.on_report(state.workers[link.name], state)

    def _copy_log(self, link: Link, message: bytes) -> None:
        attempt_id, pieces = decode_log(message)
        state = self._writer.uncommitted_state
        if not self._is_current(link, state):
            raise ConnectionError("the worker must connect again")
        if "/" in attempt_id:
            for piece in pieces:
                points.take_points(self._files, state.workers[link.name], attempt_id, piece)
            return
        for folder in self._logs_on(state, link, {attempt_id}).values():
            with closing(LogWriter.resume(str(folder), self._settings.log_limit)) as copy:
                for piece in pieces:
                    copy.write_at(piece.offset, piece.data, piece.stderr)
        self._merge_logs(state, link, {attempt_id}, flush=False)

    def _merge_logs(self, state: State, link: Link, ids: Container[str], flush: bool) -> None:
        """As they come, so that a gang's lines are in order of time."""
        worker, limit = state.workers.get(link.name), self._settings.log_limit
        for job, placement in worker.placements() if worker and state.gangs else ():
            if job.live_attempt.gang and placement.id in ids:
                while self._files.merge_logs(job.id, job.attempts, limit, placement.rank, flush):
                    pass

    async def _sync_logs(self, link: Link, report: Report) -> None:
        """Syncs ended attempts' logs, as the worker deletes its own once the end is committed."""
        ended = {attempt.id for attempt in report.attempts if attempt.outcome}
        self._merge_logs(self._writer.uncommitted_state, link, ended, flush=True)
        for folder in self._logs_on(self._writer.uncommitted_state, link, ended).values():
            if folder.exists():
                await asyncio.to_thread(self._sync_log, folder)

    def _sync_log(self, folder: Path) -> None:
        with closing(LogWriter.resume(str(folder), self._settings.log_limit)) as copy:
            copy.sync()

    def _logs_on(self, state: State, link: Link, ids: Container[str]) -> dict[str, Path]:
        """The folders of those of the placements that are live on the worker, by id."""
        worker = state.workers.get(link.name)
        return {
            placement.id: self._files.log(job.id, job.live_attempt.number, placement.rank)
            for job, placement in (worker.placements() if worker else ())
            if placement.id in ids
        }

    async def _send_orders(self, link: Link) -> None:
        while True:
            async with self._writer.committed_state() as state:
                if not self._is_current(link, state):
                    raise ConnectionError("the worker must connect again")
                link.news.clear()
                is_first, orders = (
                    link.tracker.last is None,
                    link.tracker.next_orders(state, self._assign),
                )
                for new in (*orders.new, *orders.successors) if orders else ():
                    self._files.clear_attempt(new.job_id, new.number, new.rank, len(new.hosts))
                if orders and is_first:
                    logs, queues = self._logs_on(state, link, orders.live), _queues_of(state, link)
                    offsets = {name: end_of_log(folder) for name, folder in logs.items()}
                    offsets |= points.offsets_of(self._files, state.workers[link.name])
                    orders = replace(
                        orders, deployment=self._deployment, log_offsets=offsets, queues=queues
                    )
            if orders:
                await link.socket.send_text(encode(orders))
            await link.news.wait()

    def _is_current(self, link: Link, state: State) -> bool:
        """Whether the link stands: not after a new one, a revoked token or a failed commit."""
        worker = state.workers.get(link.name)
        is_latest = self._links.get(link.name) is link and worker is not None and worker.connected
        return is_latest and is_current(state, link.caller)


def _given_up(reports: list[AttemptReport], reader: Reader) -> tuple[str, ...]:
    """Those that the store has as ended, and successors whose jobs were cancelled unstarted."""
    jobs = {job.id: job for job in reader.jobs(one.job_id for one in reports)}
    known = [one for one in reports if one.may_be_of(jobs.get(one.job_id), time.time())]
    ended = set(reader.ended_attempts(attempt_in(one.id) for one in known))
    cancelled = {offer_of(job) for job in jobs.values() if job.state is JobState.CANCELLED}
    return tuple(one.id for one in known if attempt_in(one.id) in ended or one.id in cancelled)


def _queues_of(state: State, link: Link) -> tuple[str, ...]:
    return tuple(state.queues[queue_id].name for queue_id in state.workers[link.name].listens)


def _owner(caller: Caller) -> str | None:
    return None if caller.is_admin else caller.name


def _connect(link: Link, hello: Report, state: State) -> None:
    known = state.workers.get(link.name)
    earlier = known.machine if known else None
    owner = _owner(link.caller)
    link.tracker.stale = tuple(
        workers.connect(state, link.name, hello.machine, hello.attempts, owner)
    )
    if earlier is None:
        audit(state, link.caller, "worker join", link.name)
    elif link.is_personal and link.caller.is_admin:
        hold_if_copied(state, earlier, hello.machine)
