"""Copies a job's output to its log, and to any file or terminal, with its secrets masked."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from stoker.logs.masking import Masker
from stoker.logs.writer import LogWriter
from stoker.supervisor.poller import Poller
from stoker.supervisor.spool import Launch

_READ_BYTES = 1 << 16


class Output:
    def __init__(self, launch: Launch, poller: Poller) -> None:
        self._log = LogWriter(launch["log_folder"], launch["log_limit"])
        self._secrets = launch.get("secrets", [])
        self._maskers = {stderr: Masker(self._secrets) for stderr in (False, True)}
        self._poller = poller
        # By whether it is for stderr. That goes to the other, if it has no file of its own.
        wanted = {False: launch.get("output_file"), True: launch.get("error_file")}
        self._wanted_files = {stderr: file for stderr, file in wanted.items() if file}
        self._files: dict[bool, int] = {}
        self._unopened = list(self._wanted_files)
        self._newline = "\r\n" if launch.get("terminal") else "\n"
        self._pipes: dict[int, bool] = {}  # whether each is stderr
        self._is_mid_line = False
        self.on_write: Callable[[bytes], None] = lambda _: None

    @property
    def is_holding(self) -> bool:
        """Whether the latest output is held back, since it may be the start of a secret."""
        return self._maskers[False].is_holding

    def open_pipe(self, stderr: bool) -> int:
        """Returns the job's end."""
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        self._pipes[ours] = stderr
        self._poller.watch(ours, partial(self._copy, ours))
        return theirs

    def take_file(self, descriptor: int) -> None:
        """That for the output comes first."""
        self._files[self._unopened.pop(0)] = descriptor

    def feed(self, data: bytes, stderr: bool = False) -> None:
        """With no data, it lets go of what was held back."""
        masker = self._maskers[stderr]
        if shown := masker.feed(data) if data else masker.flush():
            self._write(shown, stderr)

    def note(self, text: str) -> None:
        """A line of Stoker's own, among the job's."""
        line = f"{self._newline * self._is_mid_line}stoker: {text}{self._newline}"
        self._write(line.encode(errors="replace"), stderr=True)

    def mask(self, text: str) -> str:
        return Masker(self._secrets).hide(text)

    def finish(self) -> None:
        """A job that is recorded as ended must have its log after a power cut, so this syncs it."""
        for pipe in list(self._pipes):
            while self._copy(pipe):
                pass
        for pipe in list(self._pipes):  # Someone outside the job has kept it open.
            self._close(pipe)
        for stderr in list(self._files):
            self._close_file(stderr)
        self._log.close()
        self._log.sync()

    def _copy(self, pipe: int) -> bool:
        """Whether there was anything to read."""
        try:
            data = os.read(pipe, _READ_BYTES)
        except BlockingIOError:
            return False
        self.feed(data, self._pipes[pipe])
        if not data:
            self._close(pipe)
        return bool(data)

    def _write(self, data: bytes, stderr: bool) -> None:
        self.on_write(data)
        self._log.write(data, stderr)
        self._is_mid_line = not data.endswith(b"\n")
        if (which := stderr and stderr in self._wanted_files) not in self._files:
            return
        wanted = self._wanted_files[which]
        try:
            with _acting_as(wanted["uid"]):
                while data:
                    data = data[os.write(self._files[which], data) :]
        except OSError as error:
            self._close_file(which)
            self.note(f"{wanted['path']} gets no more output: {error.strerror}.")

    def _close_file(self, stderr: bool) -> None:
        with suppress(OSError):  # A network file system may report a failed write only now.
            os.close(self._files.pop(stderr))

    def _close(self, pipe: int) -> None:
        self._poller.forget(pipe)
        del self._pipes[pipe]
        os.close(pipe)


@contextmanager
def _acting_as(uid: int | None) -> Iterator[None]:
    """Root's own writes would pass quotas, and checks that the kernel makes only as it writes."""
    if uid is None:
        yield
        return
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(os.getuid())
