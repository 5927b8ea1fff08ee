"""Running a command inside a job."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence

from stoker.aio import race
from stoker.client.streams import Stream, Streams
from stoker.errors import Unreachable
from stoker.protocol.streams import STDERR, Message, text_of


async def run_inside(
    streams: Streams,
    command: Sequence[str],
    input_: AsyncIterator[bytes | str],
    show: Callable[[bytes, bool], None],
    **request: object,
) -> Message:
    """Returns its `status` and any `problem`. `show` gets output, and whether it is stderr."""
    ending: Message = {}

    async def take_output(stream: Stream) -> None:
        while not isinstance(message := await stream.receive(), dict):
            show(message[1:], message.startswith(STDERR))
        ending.update(message)

    async with streams.open("enter", command=command, **request) as stream:
        try:
            await race(take_output(stream), _feed(stream, input_))
        except Unreachable as error:
            raise Unreachable(f"{error} The command gets SIGHUP, and the job carries on.") from None
    return ending


async def _feed(stream: Stream, input_: AsyncIterator[bytes | str]) -> None:
    async for data in input_:
        await stream.send(data)
    await stream.send(text_of(eof=True))
    await asyncio.Future()  # The command ends when it will.


def exit_code_of(ending: Message) -> int:
    status: int = ending["status"]
    return status if status >= 0 else 128 - status
