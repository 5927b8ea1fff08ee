"""Joins the user's terminal to a job's, and joins it again after each break."""

import asyncio
import math
import time
from collections import deque
from contextlib import aclosing

import uvloop

from stoker.aio import race
from stoker.cli.console import Console
from stoker.cli.streams import detach_key, terminal_size
from stoker.client.streams import Stream, Streams
from stoker.errors import NotRunning, Unreachable

_PAUSE_S = 0.2
_QUIET_BREAK_S = 2.0  # A shorter one is not worth writing over the screen for.
_END_OF_INPUT, _END_AGAIN_S = b"\x04", 1.0
_CLEAR = b"\x1b[H\x1b[2J"
_MOST_UNSENT = 4096  # reads of the keyboard, during a break


class Attachment:
    """To one attempt. With no offset, it starts with the recent screen."""

    def __init__(self, streams: Streams, attempt: int, offset: int | None) -> None:
        self.offset = offset  # in the log, of what is to be shown next
        self.console = Console()
        self._streams, self._attempt = streams, attempt
        self._key_name, self._key = detach_key()
        self._is_detached = self._has_shown = False
        self._stream: Stream | None = None  # while it is joined
        self._unsent: deque[bytes | str] = deque(maxlen=_MOST_UNSENT)

    def run(self) -> bool:
        """True if the user has detached, and False if the terminal has closed."""
        with self.console.raw():
            uvloop.run(race(self._read_keyboard(), self._stay_joined()))
        return self._is_detached

    async def _read_keyboard(self) -> None:
        async with aclosing(self.console.events()) as events:
            async for event in events:
                if isinstance(event, bytes) and self.console.is_terminal and self._key in event:
                    await self._detach(event.partition(self._key)[0])
                    return
                await self._type(event)
        while not self.console.is_terminal:  # A shell misses one that comes before its prompt.
            await self._type(_END_OF_INPUT)
            await asyncio.sleep(_END_AGAIN_S)
        self._is_detached = True  # The terminal is gone.

    async def _detach(self, last_keys: bytes) -> None:
        self._is_detached = True
        await race(self._type(last_keys), asyncio.sleep(_PAUSE_S))

    async def _stay_joined(self) -> None:
        broken_at, has_said = time.monotonic(), False
        while True:
            place = {"attempt": self._attempt, "offset": self.offset, "size": terminal_size()}
            try:
                async with self._streams.open("terminal", **place) as stream:
                    if has_said:
                        self.console.note("Connected again.")
                    broken_at, has_said = math.inf, False
                    return await self._join(stream)
            except NotRunning:
                return None
            except Unreachable as error:
                broken_at = min(broken_at, time.monotonic())
                if not has_said and time.monotonic() > broken_at + _QUIET_BREAK_S:
                    self.console.note(f"{error} Trying again; {self._key_name} detaches.")
                    has_said, self.offset = True, self._offset_after_a_note()
            await asyncio.sleep(_PAUSE_S)

    def _offset_after_a_note(self) -> int | None:
        """A full-screen program's picture has been written over, and must be drawn afresh."""
        return None if self.console.is_full_screen else self.offset

    async def _join(self, stream: Stream) -> None:
        while self._unsent:
            await stream.send(self._unsent.popleft())
        self._stream = stream
        try:
            await self._show(stream)
        finally:
            self._stream = None

    async def _show(self, stream: Stream) -> None:
        while True:
            message = await stream.receive()
            if isinstance(message, bytes):
                self.console.show(message)
                self.offset = None if self.offset is None else self.offset + len(message)
                self._has_shown = True
            elif "offset" not in message:
                return
            else:
                self.offset = message["offset"]
                if self.offset is None and self._has_shown:  # A replay follows.
                    self.console.reset_modes()
                    self.console.show(_CLEAR)

    async def _type(self, event: bytes | str) -> None:
        while not (self._stream or self.console.is_terminal):  # A file or a pipe can wait.
            await asyncio.sleep(_PAUSE_S / 10)
        if self._stream:
            await self._stream.send(event)
        else:
            self._unsent.append(event)
