"""A client's end of a stream into a job. See `protocol.streams`."""

import copy
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed, InvalidStatus

from stoker.aio import in_daemon_thread
from stoker.client.connection import Connection
from stoker.client.dialling import BREAKS, dial
from stoker.errors import Refused, Unreachable
from stoker.protocol.streams import CLIENT_PATH, Message, read_text, text_of


class Stream:
    """Its methods raise `Unreachable` once it is cut."""

    def __init__(self, link: ClientConnection) -> None:
        self._link = link
        self.greeting: Message = {}

    async def send(self, data: bytes | str) -> None:
        """It leaves a cut for `receive` to report, since the reason may be among the unread."""
        with suppress(ConnectionClosed):
            await self._link.send(data)

    async def receive(self) -> bytes | Message:
        """Raises any error that the other end sends."""
        try:
            message = await self._link.recv()
        except ConnectionClosed:
            raise Unreachable("The connection to the job was cut.") from None
        return message if isinstance(message, bytes) else read_text(message)


class Streams:
    """The streams of one command, which the audit trail counts as one use."""

    def __init__(self, connection: Connection, job_id: int) -> None:
        self.job_id, self._connection = job_id, copy.copy(connection)
        self._connection.note = lambda _: None  # The terminal may be raw.
        self._address = getattr(connection, "address", None)
        self._use = os.urandom(8).hex()

    @asynccontextmanager
    async def open(self, kind: str, **request: object) -> AsyncIterator[Stream]:
        link = await self._dial(pings=kind == "terminal")
        try:
            stream = Stream(link)
            await stream.send(text_of(kind=kind, use=self._use, **request))
            greeting = await stream.receive()
            stream.greeting = greeting if isinstance(greeting, dict) else {}
            yield stream
        finally:
            link.transport.abort()  # All that matters has been answered, and a close could stall.

    async def _dial(self, pings: bool) -> ClientConnection:
        address, self._address = self._address, None
        address = address or await in_daemon_thread(self._connection.find_server)
        path = CLIENT_PATH.format(job_id=self.job_id)
        try:
            link = await dial(address, self._connection.token, path, pings)
        except InvalidStatus as error:
            # A refused handshake has no words, but a plain request is refused for the same cause.
            await in_daemon_thread(lambda: self._connection.get("/me"))
            if error.response.status_code >= 500:
                raise Unreachable(address.explain(error)) from None
            raise Refused(
                f"The server at {address.url} takes no streams. Upgrade it, or let the proxy "
                "before it pass WebSockets."
            ) from None
        except BREAKS as error:
            raise Unreachable(address.explain(error)) from None
        self._address = address
        return link
