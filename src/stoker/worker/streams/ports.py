"""Joins a stream to a port on which one of the job's own processes listens, and to no other."""

import asyncio
import ipaddress
import os
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from websockets.asyncio.client import ClientConnection

from stoker.aio import race
from stoker.errors import NotListening
from stoker.protocol.streams import BLOCK_BYTES, Message, describe_absence, text_of
from stoker.supervisor import processes
from stoker.worker.attempts.runs import Run

_LISTENING = "0A"
_CONNECT_S = 10


class Listener(NamedTuple):
    host: str  # at which it is reached
    port: int
    inode: int


async def serve_list(stream: ClientConnection, run: Run, _: Message) -> str:
    own, _others = await asyncio.to_thread(_listeners_of, run.root or 0)
    await stream.send(text_of(ready=True, ports=sorted({one.port for one in own})))
    return text_of(end=True)


async def serve(stream: ClientConnection, run: Run, request: Message) -> str:
    root, port = run.root or 0, request["port"]
    listener = await asyncio.to_thread(_choose, root, port)
    try:
        async with asyncio.timeout(_CONNECT_S):
            reader, writer = await asyncio.open_connection(listener.host, port, limit=BLOCK_BYTES)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else "it takes no connections"
        raise NotListening(f"The job's port {port} cannot be reached: {cause}.") from None
    with closing(writer):
        # Another program could have taken the port in between.
        if listener != await asyncio.to_thread(_choose, root, port):
            raise NotListening(f"The job has just stopped listening on port {port}.")
        await stream.send(text_of(ready=True))
        has_sent_all = asyncio.Event()
        await race(_download(reader, stream, has_sent_all), _upload(stream, writer, has_sent_all))
    return text_of(end=True)


def listeners() -> Iterator[Listener]:
    """Every TCP socket that listens on this machine."""
    for _, address, _, state, *_, inode in (fields[:10] for fields in processes.tcp_sockets()):
        if state == _LISTENING:
            host, _, port = address.partition(":")
            yield Listener(_host_of(host), int(port, 16), int(inode))


def _host_of(digits: str) -> str:
    """The kernel prints each four bytes as a number. One that is for any address is loopback's."""
    words = (int(digits[at : at + 8], 16) for at in range(0, len(digits), 8))
    address = ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
    if address.is_unspecified:
        return "127.0.0.1" if address.version == 4 else "::1"
    return str(getattr(address, "ipv4_mapped", None) or address)


def _listeners_of(root: int) -> tuple[list[Listener], list[Listener]]:
    """The job's own, and the machine's others."""
    inodes = set[int]().union(*map(processes.sockets_of, processes.members(root)))
    found = list(listeners())
    return [x for x in found if x.inode in inodes], [x for x in found if x.inode not in inodes]


def _choose(root: int, port: int) -> Listener:
    own, others = _listeners_of(root)
    contested = {(one.host, one.port) for one in others}  # as SO_REUSEPORT allows
    for listener in sorted(own):
        if listener.port == port and (listener.host, port) not in contested:
            return listener
    raise NotListening(describe_absence(port, {one.port for one in own} - {port}))


async def _download(
    reader: asyncio.StreamReader, stream: ClientConnection, has_sent_all: asyncio.Event
) -> None:
    try:
        while data := await reader.read(BLOCK_BYTES):
            await stream.send(data)
    except OSError:  # It was reset, so nothing more can go either way.
        return
    await stream.send(text_of(eof=True))
    await has_sent_all.wait()


async def _upload(
    stream: ClientConnection, writer: asyncio.StreamWriter, has_sent_all: asyncio.Event
) -> None:
    async for message in stream:
        try:
            if has_sent_all.is_set() or writer.is_closing():
                has_sent_all.set()
            elif isinstance(message, bytes):
                writer.write(message)
                await writer.drain()
            else:
                has_sent_all.set()
                writer.write_eof()
        except OSError:
            has_sent_all.set()
