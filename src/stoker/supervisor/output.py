"""Copies a job's output from its pipes to its log, with its secrets masked."""

import os
import select

from stoker.logs.masking import Masker
from stoker.logs.writer import LogWriter
from stoker.supervisor.spool import Launch

_READ_BYTES = 1 << 16


class Output:
    def __init__(self, launch: Launch, poller: select.epoll) -> None:
        self.log = LogWriter(launch["log_folder"], launch["log_limit"])
        self._secrets = launch.get("secrets", [])
        self._maskers = {stderr: Masker(self._secrets) for stderr in (False, True)}
        self._poller = poller
        self._pipes: dict[int, bool] = {}  # whether each is stderr

    def open_pipe(self, stderr: bool) -> int:
        """Returns the job's end. Call `copy` whenever the poller names ours."""
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        self._pipes[ours] = stderr
        self._poller.register(ours, select.EPOLLIN)
        return theirs

    def copy(self, pipe: int) -> bool:
        """Whether there was anything to read."""
        try:
            data = os.read(pipe, _READ_BYTES)
        except BlockingIOError:
            return False
        stderr = self._pipes[pipe]
        masker = self._maskers[stderr]
        if shown := masker.feed(data) if data else masker.flush():
            self.log.write(shown, stderr)
        if not data:
            self._close(pipe)
        return bool(data)

    def mask(self, text: str) -> str:
        masker = Masker(self._secrets)
        return (masker.feed(os.fsencode(text)) + masker.flush()).decode(errors="replace")

    def finish(self) -> None:
        """A job that is recorded as ended must have its log after a power cut, so this syncs it."""
        for pipe in list(self._pipes):
            while self.copy(pipe):
                pass
        for pipe in list(self._pipes):  # Someone outside the job has kept it open.
            self._close(pipe)
        self.log.close()
        self.log.sync()

    def _close(self, pipe: int) -> None:
        self._poller.unregister(pipe)
        del self._pipes[pipe]
        os.close(pipe)
