"""The server's part in a stream: who may have one, calling its worker, and joining the two ends."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field

from fastapi import WebSocket, WebSocketDisconnect

from stoker.aio import race
from stoker.engine.access import is_current, require_current
from stoker.errors import TooMany, Unreachable
from stoker.model.access import Caller
from stoker.model.ids import Ids
from stoker.model.jobs import Job
from stoker.model.limits import MAX_STREAMS_PER_USER
from stoker.model.placements import Placement
from stoker.protocol.requests import StreamBody
from stoker.protocol.streams import text_of
from stoker.protocol.worker import StreamOrder
from stoker.server.splicing import spliced
from stoker.server.workers.links import Links
from stoker.server.writer import Writer

# Using a WebSocket that has closed raises any of these, by uvicorn's release.
CLOSED = (RuntimeError, OSError, WebSocketDisconnect)

_DIAL_S, _CLOSE_S = 10, 1
_AUDIT_AGAIN_S = 3600


@dataclass(slots=True)
class _Call:
    worker: Caller
    answer: asyncio.Future[WebSocket] = field(default_factory=asyncio.Future)
    is_over: asyncio.Event = field(default_factory=asyncio.Event)


class Streams:
    def __init__(self, writer: Writer, links: Links) -> None:
        self._writer, self._links = writer, links
        self._calls: dict[str, _Call] = {}
        self._open: Counter[str] = Counter()  # by user
        self._audited: dict[object, float] = {}  # with the monotonic time of each, oldest first

    def needs_audit(self, use: object) -> bool:
        """False if it has lately had its entry: a browser opens many connections to one port."""
        now = time.monotonic()
        while (oldest := next(iter(self._audited), None)) and (
            self._audited[oldest] < now - _AUDIT_AGAIN_S
        ):
            del self._audited[oldest]
        return self._audited.setdefault(use, now) == now

    @asynccontextmanager
    async def call(self, caller: Caller, placement: Placement) -> AsyncIterator[WebSocket]:
        """Has the worker dial, and gives its end, which then waits for the request."""
        order = StreamOrder(id=secrets.token_hex(16), placement_id=placement.id)
        with self._counted(caller), self._links.calling(placement.worker, order) as link:
            if link is None:
                raise Unreachable(
                    f"The job's worker, {placement.worker}, is not connected. Try again once "
                    "`stoker workers` shows it online."
                )
            call = self._calls[order.id] = _Call(link.caller)
            try:
                await race(asyncio.wait([call.answer], timeout=_DIAL_S), link.closed.wait())
                if not call.answer.done():
                    raise Unreachable(f"The job's worker, {placement.worker}, does not answer.")
                link.tracker.streams.pop(order.id)
                yield call.answer.result()
            finally:
                self._calls.pop(order.id, None)
                call.is_over.set()

    async def answer(self, stream_id: str, socket: WebSocket) -> None:
        """Takes a worker's end, and returns when its stream is over."""
        call = self._calls.get(stream_id)
        if call and not call.answer.done() and call.worker.token == socket.state.caller.token:
            await socket.accept()
            call.answer.set_result(socket)
            await call.is_over.wait()

    async def join(self, job: Job, client: WebSocket, worker: WebSocket, body: StreamBody) -> None:
        """Until either end closes. Raises if the client's token is revoked."""
        with spliced(client, worker):
            await worker.send_text(text_of(**body.model_dump()))
            await race(
                _until_closed(client),
                _until_closed(worker),
                self._until_revoked(job, client.state.caller, worker.state.caller),
            )

    async def _until_revoked(self, job: Job, client: Caller, worker: Caller) -> None:
        with self._writer.watchers.watch(Ids([job.id])) as watch:
            while is_current(self._writer.uncommitted_state, worker):
                require_current(self._writer.uncommitted_state, client)
                await watch.wait()

    @contextmanager
    def _counted(self, caller: Caller) -> Iterator[None]:
        if self._open[caller.name] >= MAX_STREAMS_PER_USER:
            raise TooMany(
                f"You have {MAX_STREAMS_PER_USER} terminals and connections open, the limit. "
                "Close some."
            )
        self._open[caller.name] += 1
        try:
            yield
        finally:
            self._open[caller.name] -= 1


async def hang_up(socket: WebSocket, last_word: str | None = None) -> None:
    """A reader that has stalled is not waited for."""
    with suppress(*CLOSED):
        async with asyncio.timeout(_CLOSE_S):
            if last_word:
                await socket.send_text(last_word)
            await socket.close()


async def _until_closed(socket: WebSocket) -> None:
    while (await socket.receive())["type"] == "websocket.receive":
        pass
