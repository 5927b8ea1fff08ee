"""A gang's rank before it has a process: holding its booking, and checking that it reaches rank 0.

Rank 0 listens on the job's own port meanwhile, which also keeps that free. It answers with the
job's name, so that nothing else at that address passes for it.
"""

import asyncio
import errno
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

from stoker.model.placements import StartStep
from stoker.protocol.worker import Assignment
from stoker.worker.link.addresses import interface_of

_PATIENCE_S = 5.0
_AGAIN_S = 0.5


class PortTaken(Exception):
    pass


class Meeting:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.ordered = self.done = 0
        self.unreached: str | None = None
        self.interface: str | None = None  # that has its address
        self._on_change, self._news = on_change, asyncio.Event()

    def obey(self, step: int) -> None:
        self.ordered = max(self.ordered, step)
        self._news.set()

    async def attend(self, assignment: Assignment) -> None:
        """Returns once it is to be prepared. Call it with its GPUs booked."""
        own = assignment.hosts[assignment.rank]
        self.interface = await asyncio.to_thread(interface_of, own)
        own = own if self.interface else ""
        async with _listening(assignment, own):
            await self._finish(StartStep.BOOK)
            if assignment.rank and self.ordered == StartStep.CHECK:
                self.unreached = await _why_unreached(assignment, own)
            await self._finish(StartStep.CHECK)

    async def _finish(self, step: StartStep) -> None:
        self.done = step
        self._on_change()
        while self.ordered <= step:
            self._news.clear()
            await self._news.wait()


def _greeting(assignment: Assignment) -> bytes:
    return f"stoker {assignment.workspace_name}\n".encode()


@asynccontextmanager
async def _listening(assignment: Assignment, address: str) -> AsyncIterator[None]:
    if assignment.rank:
        yield
        return
    try:
        greet = partial(_greet, _greeting(assignment))
        server = await asyncio.start_server(greet, address, assignment.port, backlog=1024)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise PortTaken from None
        raise
    with closing(server):
        yield


async def _greet(
    greeting: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """The other side closes first, or the port would linger, and the job could not bind it."""
    with closing(writer), suppress(OSError):
        writer.write(greeting)
        await asyncio.wait_for(reader.read(1), _PATIENCE_S)


async def _why_unreached(assignment: Assignment, own_address: str) -> str | None:
    """From its own address, since the other ranks will be told to answer there."""
    cause, greeting = "no answer", _greeting(assignment)
    dial = partial(asyncio.open_connection, assignment.hosts[0], assignment.port)
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_S):
            while True:
                try:
                    reader, writer = await dial(
                        local_addr=(own_address, 0) if own_address else None
                    )
                    with closing(writer):
                        if await reader.read(len(greeting)) == greeting:
                            return None
                    cause = "another program answers"
                except (OSError, UnicodeError) as error:
                    cause = _in_words(error)
                await asyncio.sleep(_AGAIN_S)
    return cause


def _in_words(error: Exception) -> str:
    if isinstance(error, socket.gaierror | UnicodeError):
        return "its name is not known there"
    number = getattr(error, "errno", None)
    return (
        "no route from that address"
        if number == errno.EINVAL
        else os.strerror(number or errno.EHOSTUNREACH).lower()
    )
