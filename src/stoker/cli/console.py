"""The user's own terminal, while it stands in for one in a job."""

import asyncio
import os
import signal
import sys
import termios
import tty
from collections.abc import AsyncGenerator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from stoker.aio import Source
from stoker.cli.relay import write_all
from stoker.cli.streams import DIM, has_colour, paint, terminal_size
from stoker.logs.screen import Modes
from stoker.model.words import printable
from stoker.protocol.streams import BLOCK_BYTES, text_of

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Console:
    def __init__(self) -> None:
        self.is_terminal = os.isatty(0)
        self.is_mid_line = False
        self._modes = Modes()

    @property
    def is_full_screen(self) -> bool:
        return self._modes.is_full_screen

    @contextmanager
    def raw(self) -> Iterator[None]:
        """However it is left, the terminal is put back as it was."""
        with ExitStack() as stack:
            for number in _ENDING_SIGNALS:
                stack.callback(signal.signal, number, signal.signal(number, _leave))
            if self.is_terminal:
                stack.callback(_restore, termios.tcgetattr(0))
                # A shell resets the terminal of a program that is suspended from outside.
                stack.callback(
                    signal.signal, signal.SIGCONT, signal.signal(signal.SIGCONT, _go_raw)
                )
                _go_raw()
            stack.callback(self.reset_modes)
            yield

    def show(self, output: bytes) -> None:
        self._modes.feed(output)
        write_all(1, output)
        self.is_mid_line = not output.endswith(b"\n")

    def note(self, text: str) -> None:
        line = paint(printable(text), DIM if has_colour(2) else None)
        end = "\r\n" if os.isatty(2) else "\n"
        write_all(2, f"{end * self.is_mid_line}{line}{end}".encode())
        self.is_mid_line = False

    def reset_modes(self) -> None:
        modes, self._modes = self._modes, Modes()
        if os.isatty(1):
            with suppress(OSError):  # The terminal is gone.
                write_all(1, modes.undo())

    async def events(self) -> AsyncGenerator[bytes | str, None]:
        """Keys, and a message for each new size. It ends with the input."""
        loop, keyboard = asyncio.get_running_loop(), Source(0, BLOCK_BYTES)
        is_resized = False

        def on_resize() -> None:
            nonlocal is_resized
            is_resized = True
            keyboard.interrupt()

        loop.add_signal_handler(signal.SIGWINCH, on_resize)
        try:
            while (keys := await keyboard.read()) != b"":
                if keys:
                    yield keys
                while is_resized:
                    is_resized = False
                    yield text_of(size=terminal_size())
        finally:
            keyboard.close()
            loop.remove_signal_handler(signal.SIGWINCH)


def _go_raw(*_: object) -> None:
    tty.setraw(0, termios.TCSADRAIN)  # The default would drop what has been typed ahead.


def _restore(settings: list[Any]) -> None:
    with suppress(termios.error):
        termios.tcsetattr(0, termios.TCSADRAIN, settings)


def _leave(number: int, _: object) -> None:
    sys.exit(128 + number)
