"""The supervisor's side of `stoker.staging`, which runs as a staged job's first process.

It reports in lines of JSON on a pipe. The pipe closes as the job's command replaces it, so an end
with no error before it means that the command has started.
"""

import json
import os
import subprocess
from contextlib import suppress
from typing import Any

from stoker.interpreter import own_command
from stoker.supervisor.spool import MARKER, Spool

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
        self.descriptor, self.their_end = os.pipe()
        os.set_blocking(self.descriptor, False)
        self.facts: dict[str, Any] = {}
        self.is_closed = False

    @property
    def has_launched(self) -> bool:
        return "error" not in self.facts and (self.is_closed or "container_pid" in self.facts)

    def read(self) -> None:
        with suppress(BlockingIOError):
            while data := os.read(self.descriptor, 1 << 16):
                for line in data.splitlines():
                    self.facts |= json.loads(line)
            self.is_closed = True
