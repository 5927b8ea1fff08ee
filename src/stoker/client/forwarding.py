"""A port on this machine's loopback that leads to a port of a job."""

import asyncio
import os
import socket
import struct
import time
from collections.abc import Callable
from contextlib import closing, suppress

from stoker.aio import race
from stoker.client.streams import Stream, Streams
from stoker.errors import Forbidden, Refused, StokerError, Unauthorised, Unreachable
from stoker.protocol.streams import BLOCK_BYTES, describe_absence, text_of

_PATIENCE_S, _PAUSE_S = 10, 0.2  # for a server or a worker that is being restarted
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Forward:
    def __init__(self, streams: Streams, port: int, note: Callable[[str], None]) -> None:
        self._streams, self._port, self._note = streams, port, note
        self._last_problem: str | None = None

    async def listen(self, local_port: int | None) -> socket.socket:
        """With no port asked for, it takes the job's own number if it can, and otherwise any."""
        async with self._streams.open("ports", port=self._port) as stream:
            ports = stream.greeting["ports"]
        if self._port not in ports:
            self._note(f"{describe_absence(self._port, ports)} Connections fail until one does.")
        elif local_port is None:  # Not before it listens: on its machine, we would take its port.
            with suppress(OSError):
                return socket.create_server(("127.0.0.1", self._port))
        try:
            return socket.create_server(("127.0.0.1", local_port or 0))
        except OSError as error:
            raise Refused(
                f"Cannot open port {local_port} here: {os.strerror(error.errno or 0)}. "
                "Give another, or leave it out."
            ) from None

    async def serve(self, listener: socket.socket) -> None:
        """Ends only by raising, once the caller may no longer reach the job."""
        loop, connections = asyncio.get_running_loop(), set[asyncio.Task[None]]()
        refusal: asyncio.Future[None] = loop.create_future()

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            connections.add(task := asyncio.create_task(self._carry(reader, writer, refusal)))
            task.add_done_callback(connections.discard)

        with closing(await asyncio.start_server(accept, sock=listener, limit=BLOCK_BYTES)):
            await refusal

    async def _carry(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        refusal: asyncio.Future[None],
    ) -> None:
        is_whole = False
        try:
            await self._join(reader, writer)
            is_whole = True
        except (Unauthorised, Forbidden) as error:
            if not refusal.done():
                refusal.set_exception(error)
        except StokerError as error:
            self._complain(str(error))
        except OSError:  # The program here has hung up.
            pass
        finally:
            _close(writer, is_whole)

    async def _join(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        give_up_at = time.monotonic() + _PATIENCE_S
        while True:
            try:
                async with self._streams.open("port", port=self._port) as stream:
                    give_up_at, self._last_problem = 0, None  # Bytes may now have been lost.
                    return await race(_upload(reader, stream), _download(stream, writer))
            except Unreachable:
                if time.monotonic() > give_up_at:
                    raise
            await asyncio.sleep(_PAUSE_S)

    def _complain(self, problem: str) -> None:
        if problem != self._last_problem:
            self._last_problem = problem
            self._note(problem)


async def _upload(reader: asyncio.StreamReader, stream: Stream) -> None:
    while data := await reader.read(BLOCK_BYTES):
        await stream.send(data)
    await stream.send(text_of(eof=True))
    await asyncio.Future()  # The job may yet answer.


async def _download(stream: Stream, writer: asyncio.StreamWriter) -> None:
    while True:
        message = await stream.receive()
        if isinstance(message, bytes):
            writer.write(message)
            await writer.drain()
        elif message.get("eof"):
            writer.write_eof()
        else:
            return


def _close(writer: asyncio.StreamWriter, is_whole: bool) -> None:
    """A reset, so that a download that was cut short cannot pass for a whole one."""
    if is_whole:
        writer.close()
        return
    with suppress(OSError):
        link = writer.get_extra_info("socket")
        link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
    writer.transport.abort()
