"""The supervisor's side of `stoker.staging`, which runs as a staged job's first process.

It reports in lines of JSON on a socket, and sends any file for the output with one. The socket
closes as the job's command replaces it, so an end with no error before it means that the command
has started.
"""

import json
import os
import socket
import subprocess
from contextlib import suppress
from typing import Any

from stoker.interpreter import own_command
from stoker.supervisor.spool import MARKER, Spool

ENTRY = "STOKER_ENTRY"  # for its `enter`: what the command gets besides the job's variables
_REMOVAL_PATIENCE_S = 120


def stager_command(*arguments: str) -> list[str]:
    return own_command("stoker.staging", *arguments)


def stager_environment(spool: Spool) -> dict[str, str]:
    """Ours and not the job's, which could load code of its own before privileges are dropped."""
    return {**os.environ, MARKER: spool.path}


def remove_container(spool: Spool) -> None:
    """A container is no child of ours, so it outlives a stager that was killed."""
    with suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(stager_command("remove", spool.path), timeout=_REMOVAL_PATIENCE_S)


class StagerReports:
    def __init__(self) -> None:
        self._link, theirs = socket.socketpair()
        self._link.setblocking(False)
        self.descriptor, self.their_end = self._link.fileno(), theirs.detach()
        self.facts: dict[str, Any] = {}
        self.files: list[int] = []
        self._unfinished = b""
        self.is_closed = False

    @property
    def has_launched(self) -> bool:
        return "error" not in self.facts and (self.is_closed or "container_pid" in self.facts)

    def let_run(self) -> None:
        """By closing our half. Bytes that it never read would turn its own close into an error."""
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_WR)

    def dismiss(self) -> None:
        """Its call has been started in another way."""
        with suppress(OSError):
            self._link.send(b"x")

    def close(self) -> None:
        self._link.close()

    def read(self) -> None:
        with suppress(BlockingIOError):
            while not self.is_closed:
                data, files, _, _ = socket.recv_fds(self._link, 1 << 16, 1)
                *lines, self._unfinished = (self._unfinished + data).split(b"\n")
                for line in lines:
                    self.facts |= json.loads(line)
                self.files += files
                self.is_closed = not data
