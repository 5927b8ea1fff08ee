"""A command on a real pseudo-terminal, with the screen that a user would see."""

import fcntl
import os
import select
import struct
import termios

import pyte

from tests.support.box import until


class _Screen(pyte.Screen):
    def select_graphic_rendition(self, *attributes, private=False):
        """vim asks about the keyboard with a private one, which pyte does not expect."""
        if not private:
            super().select_graphic_rendition(*attributes)


class Terminal:
    def __init__(self, box, *arguments, columns=80, rows=40, env=None):
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self.raw = b""
        self._screen = _Screen(columns, rows)
        self._stream = pyte.ByteStream(self._screen)
        self.process = box.spawn(
            *arguments,
            env={"TERM": "xterm-256color"} | (env or {}),
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        self._settings = termios.tcgetattr(slave)
        os.close(slave)

    def lines(self):
        while select.select([self._master], [], [], 0)[0]:
            try:
                data = os.read(self._master, 1 << 16)
            except OSError:  # Its other end is closed.
                break
            self.raw += data
            self._stream.feed(data)
        return [line.rstrip() for line in self._screen.display if line.strip()]

    def wait_for(self, text):
        def is_shown():
            is_over, lines = self.process.poll() is not None, self.lines()
            found = any(text in line for line in lines)
            assert found or not is_over, "\n".join(lines)
            return found

        try:
            until(is_shown, f"{text!r} on the screen")
        except AssertionError as error:
            error.add_note("\n".join(self.lines()))
            raise

    def type(self, keys):
        os.write(self._master, keys.encode())

    def run(self, line, answer):
        """At a prompt. The answer must not be in the line, whose echo would pass for it."""
        assert answer not in line
        self.type(f"{line}\r")
        self.wait_for(answer)

    def resize(self, rows, columns):
        self._screen.resize(rows, columns)
        termios.tcsetwinsize(self._master, (rows, columns))

    @property
    def is_as_it_was(self):
        return termios.tcgetattr(self._master) == self._settings

    def exit_code(self):
        """Once the command has ended, and has put the terminal back."""
        until(lambda: self.lines() is None or self.process.poll() is not None)
        self.lines()
        assert self.is_as_it_was
        assert b"Traceback" not in self.raw, self.raw.decode(errors="replace")
        return self.process.returncode

    def finish(self):
        """The screen once the command has ended."""
        until(lambda: self.lines() is None or self.process.poll() is not None)
        lines = self.lines()
        self.hang_up()
        return lines

    def hang_up(self):
        os.close(self._master)
