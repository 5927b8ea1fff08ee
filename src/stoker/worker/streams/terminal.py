"""Joins a stream to a job's terminal, which its supervisor holds."""

import asyncio
import os
import socket
import time
from contextlib import closing, suppress
from typing import IO

from websockets.asyncio.client import ClientConnection

from stoker.aio import Source, race, write_all
from stoker.errors import NotRunning, Unreachable
from stoker.protocol.streams import Message, text_of
from stoker.supervisor.visits import DATA, MOST_DATA_BYTES
from stoker.worker.attempts.runs import Run
from stoker.worker.streams.visiting import size_in, visit

_PATIENCE_S = 10


async def serve(stream: ClientConnection, run: Run, request: Message) -> str:
    order = {"offset": request["offset"], "size": request["size"]}
    with visit(run, order) as link, await asyncio.to_thread(_receive_master, link) as master:
        await stream.send(text_of(ready=True))
        await race(_show(link.fileno(), stream), _type(stream, run, master.fileno(), link.fileno()))
    return text_of(end=True)


def _receive_master(link: socket.socket) -> IO[bytes]:
    """Keys go straight to the terminal, which is quicker, and waits for a program that is slow."""
    link.settimeout(_PATIENCE_S)
    try:
        _, [master], _, _ = socket.recv_fds(link, MOST_DATA_BYTES, 1)
    except (ConnectionError, ValueError):
        raise NotRunning("The job has just ended.") from None
    except TimeoutError:
        raise Unreachable("The job's supervisor does not answer.") from None
    link.setblocking(False)
    os.set_inheritable(master, False)
    return open(master, "wb", buffering=0)


async def _show(link: int, stream: ClientConnection) -> None:
    with closing(Source(link, MOST_DATA_BYTES + len(DATA))) as source:
        while message := await source.read():
            await stream.send(message[len(DATA) :] if message[:1] == DATA else message.decode())


async def _type(stream: ClientConnection, run: Run, master: int, link: int) -> None:
    async for message in stream:
        with suppress(OSError):  # The terminal has closed, and `_show` ends when it has it all.
            if isinstance(message, bytes):
                await write_all(master, message)
                run.pauses.typed_at = time.monotonic()
            elif size := size_in(message):
                await write_all(link, text_of(size=size).encode())
