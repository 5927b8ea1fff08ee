"""Joins a stream to a job's terminal, which its supervisor holds."""

from contextlib import suppress

from websockets.asyncio.client import ClientConnection

from stoker.aio import race, read_some, write_all
from stoker.protocol.streams import Message, text_of
from stoker.supervisor.visits import DATA, MOST_DATA_BYTES, MOST_MESSAGE_BYTES
from stoker.worker.attempts.runs import Run
from stoker.worker.streams.visiting import size_in, visit


async def serve(stream: ClientConnection, run: Run, request: Message) -> str:
    with visit(run, {"offset": request["offset"], "size": request["size"]}) as link:
        await stream.send(text_of(ready=True))
        await race(_show(link.fileno(), stream), _type(stream, link.fileno()))
    return text_of(end=True)


async def _show(link: int, stream: ClientConnection) -> None:
    while message := await read_some(link, MOST_MESSAGE_BYTES):
        await stream.send(message[len(DATA) :] if message.startswith(DATA) else message.decode())


async def _type(stream: ClientConnection, link: int) -> None:
    async for message in stream:
        with suppress(OSError):  # The terminal has closed, and `_show` ends when it has it all.
            if isinstance(message, bytes):
                for start in range(0, len(message), MOST_DATA_BYTES):
                    await write_all(link, DATA + message[start : start + MOST_DATA_BYTES])
            elif size := size_in(message):
                await write_all(link, text_of(size=size).encode())
