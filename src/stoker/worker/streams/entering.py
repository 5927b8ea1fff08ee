"""Runs a command inside a job. Its supervisor starts it, on pipes or a terminal that are ours."""

import asyncio
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from stoker.aio import Source, race, write_all
from stoker.errors import NotRunning
from stoker.protocol.streams import BLOCK_BYTES, STDERR, STDOUT, Message, text_of
from stoker.supervisor.terminal import resize
from stoker.supervisor.visits import MOST_DATA_BYTES
from stoker.worker.attempts.runs import Run
from stoker.worker.streams.visiting import size_in, visit

_MOST_LEFT_BYTES = 1 << 20  # that a pipe can hold


@dataclass(slots=True)
class _Ends:
    theirs: list[int]  # stdin, stdout and stderr
    input: int | None
    outputs: dict[bytes, int]
    is_terminal: bool

    def close_theirs(self) -> None:
        while self.theirs:
            os.close(self.theirs.pop())

    def close_input(self) -> None:
        if self.input is not None:
            os.close(self.input)
            self.input = None


async def serve(stream: ClientConnection, run: Run, request: Message) -> str:
    if run.is_preparing:
        raise NotRunning("The job is still being set up. Try again once its command has started.")
    order = {"command": request["command"], "term": request["term"]}
    with _ends(request["size"]) as ends, visit(run, order, ends.theirs) as link:
        ends.close_theirs()
        await stream.send(text_of(ready=True))
        command = _Command(ends, stream)
        await race(command.show_until_exit(link.fileno()), _feed(stream, ends))
    if not command.ending:
        raise NotRunning("The job is ending.")
    return text_of(end=True, **json.loads(command.ending))


class _Command:
    def __init__(self, ends: _Ends, stream: ClientConnection) -> None:
        self._outputs, self._stream = ends.outputs, stream
        self._sources = {name: Source(output, BLOCK_BYTES) for name, output in ends.outputs.items()}
        self._has_exited = False
        self.ending: bytes | None = None  # the supervisor's message

    async def show_until_exit(self, link: int) -> None:
        """And no longer, since what it has left running may keep its output open."""
        async with asyncio.TaskGroup() as tasks:
            for channel in self._sources:
                tasks.create_task(self._show(channel))
            with closing(Source(link, MOST_DATA_BYTES)) as supervisor:
                self.ending = await supervisor.read()
            self._has_exited = True
            for source in self._sources.values():
                source.interrupt()

    async def _show(self, channel: bytes) -> None:
        with suppress(ConnectionClosed, OSError), closing(self._sources[channel]) as source:
            while not self._has_exited and (data := await source.read()):
                await self._stream.send(channel + data)
            source.close()
            left = _MOST_LEFT_BYTES
            while left > 0 and (data := os.read(self._outputs[channel], BLOCK_BYTES)):
                left -= len(data)
                await self._stream.send(channel + data)


@contextmanager
def _ends(size: list[int] | None) -> Iterator[_Ends]:
    with ExitStack() as stack:
        ends = _Ends([], None, {}, is_terminal=size is not None)
        stack.callback(_close, ends)
        if size:
            ends.outputs[STDOUT], slave = os.openpty()
            ends.theirs += [slave, os.dup(slave), os.dup(slave)]
            ends.input = os.dup(ends.outputs[STDOUT])
            resize(slave, size)
        else:
            stdin, ends.input = os.pipe()
            ends.theirs.append(stdin)
            for channel in (STDOUT, STDERR):
                ends.outputs[channel], theirs = os.pipe()
                ends.theirs.append(theirs)
        for ours in (ends.input, *ends.outputs.values()):
            os.set_blocking(ours, False)
        yield ends


def _close(ends: _Ends) -> None:
    ends.close_theirs()
    ends.close_input()
    for descriptor in ends.outputs.values():
        os.close(descriptor)


async def _feed(stream: ClientConnection, ends: _Ends) -> None:
    async for message in stream:
        if ends.input is None:
            continue
        if isinstance(message, bytes):
            with suppress(OSError):  # It has stopped reading.
                await write_all(ends.input, message)
        elif not ends.is_terminal:
            ends.close_input()
        elif size := size_in(message):
            resize(ends.input, size)
