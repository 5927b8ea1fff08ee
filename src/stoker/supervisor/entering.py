"""Commands that are run inside a job. They are our children, and so count as the job's."""

import json
import os
import signal
import socket
import subprocess
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from stoker.supervisor import launching, processes, visits
from stoker.supervisor.limits import Limits
from stoker.supervisor.poller import Poller
from stoker.supervisor.spool import Launch, Spool
from stoker.supervisor.stager import ENTRY, stager_command, stager_environment
from stoker.supervisor.visits import Message

CANNOT_RUN = 127


class _Command(NamedTuple):
    process: subprocess.Popen[Any]
    link: socket.socket


class Entered:
    def __init__(self, spool: Spool, launch: Launch, limits: Limits, poller: Poller) -> None:
        self._spool, self._launch, self._limits, self._poller = spool, launch, limits, poller
        self._running: dict[int, _Command] = {}
        self._sessions: set[int] = set()  # Each command has its own.

    def start(
        self, link: socket.socket, request: Message, streams: list[int], activation: object
    ) -> None:
        """The visitor is told the exit status. If it leaves first, the command is hung up on."""
        try:
            process = self._spawn(request, streams, activation)
        except (
            launching.StartFailed,
            OSError,
            TypeError,
            ValueError,
            subprocess.SubprocessError,
        ) as error:
            visits.tell(link, status=CANNOT_RUN, problem=str(error)[:600])
            link.close()
            return
        self._running[process.pid] = _Command(process, link)
        self._sessions.add(process.pid)
        self._poller.watch(link.fileno(), partial(self._on_visitor, process.pid))

    def note_exit(self, pid: int, status: int) -> None:
        if command := self._running.pop(pid, None):
            command.process.returncode = status  # Or Popen would try to reap it again.
            visits.tell(command.link, status=status)
            visits.end_visit(command.link, self._poller)

    def hang_up(self) -> None:
        for pid in self._running:
            _hang_up_on(pid)

    def without_these(self, pids: Collection[int]) -> list[int]:
        """The job's own processes."""
        return [pid for pid in pids if processes.session_of(pid) not in self._sessions]

    def _spawn(
        self, request: Message, streams: list[int], activation: object
    ) -> subprocess.Popen[Any]:
        launch, term = self._launch, request.get("term")
        spawn = launching.spawner(launch, self._limits, *streams)
        variables = {"TERM": term} if term else {}
        if launch.get("staging"):
            entry = json.dumps({"variables": variables, "activation": activation})
            command = stager_command("enter", self._spool.path, *request["command"])
            return spawn(command, env=stager_environment(self._spool) | {ENTRY: entry})
        own = launch.copy()
        own["command"], own["environment"] = request["command"], launch["environment"] | variables
        return launching.start(own, partial(spawn, env=own["environment"]))

    def _on_visitor(self, pid: int) -> None:
        link = self._running[pid].link
        if visits.receive(link) == b"":
            self._poller.forget(link.fileno())
            _hang_up_on(pid)


def _hang_up_on(session: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(session, signal.SIGHUP)
