"""The worker's end of the fork server, and the cgroups that its jobs can be limited in."""

import os
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from stoker import systemd
from stoker.interpreter import own_command
from stoker.supervisor.spool import Spool
from stoker.worker.launch import cgroups
from stoker.worker.launch.scopes import jobs_scope_command
from stoker.worker.launch.warm import Line, WarmPool


class ForkServer:
    def __init__(self, use_cgroups: bool, warm_bytes: int = 0) -> None:
        self.warm = WarmPool(warm_bytes)
        self._use_cgroups = use_cgroups
        self._own_cgroup = systemd.cgroup_of()
        self._logout_kills = systemd.is_running() and systemd.logout_kills()
        self._session_keeper: subprocess.Popen[bytes] | None = None
        self._start()

    @property
    def jobs_end_at_logout(self) -> bool:
        """Whether logout ends them. In a scope they last as long as their user's systemd does."""
        if self._is_scoped and (os.geteuid() == 0 or systemd.lingers(os.geteuid())):
            return False
        return systemd.ends_at_logout(self._own_cgroup, self._logout_kills)

    def revive(self) -> None:
        """Starts the fork server if it has died.

        Call it before using `cgroups`, as the scope changes.
        """
        if self._process.poll() is not None:
            self._channel.close()
            self._start()

    def supervise(self, spool: Spool, descriptors: Sequence[int], line: Line | None) -> None:
        """Sends an attempt to the fork server, or a call to a supervisor that is warm for it.

        Its FIFOs stay open in transit, so it looks alive at once.
        """
        message = [os.fsencode(spool.path)]
        if line is None:
            socket.send_fds(self._channel, message, descriptors)
            return
        with line.theirs:
            descriptors = [*descriptors, line.theirs.fileno()]
            if warm := self.warm.take(line):
                with warm, suppress(ConnectionError):  # It has died meanwhile.
                    socket.send_fds(warm, message, descriptors)
                    return
            socket.send_fds(self._channel, message, descriptors)

    def _start(self) -> None:
        scope = jobs_scope_command()
        self._is_scoped = bool(scope) and self._start_in_scope(scope)
        if not self._is_scoped:
            self.cgroups = self._find_cgroups(os.getpid(), os.getppid())
            self._spawn([], [])

    def _start_in_scope(self, scope: list[str]) -> bool:
        """The fork server says when it is in there, and forks nothing until it has an answer."""
        keepers = self._keep_session_open() if os.geteuid() != 0 else []
        try:
            self._spawn(scope, keepers, "scoped")
        finally:
            for descriptor in keepers:
                os.close(descriptor)
        if not self._channel.recv(1):
            self._channel.close()
            self._process.wait()
            return False
        self.cgroups = self._find_cgroups(self._process.pid)
        self._channel.send(b"1")
        return True

    def _keep_session_open(self) -> list[int]:
        """Leaves a process in the login's session until the descriptor is closed everywhere."""
        if not systemd.is_session(self._own_cgroup):
            return []
        reading, writing = os.pipe()
        self._session_keeper = subprocess.Popen(["cat"], stdin=reading, start_new_session=True)
        os.close(reading)
        return [writing]

    def _spawn(self, prefix: list[str], descriptors: list[int], *arguments: str) -> None:
        self._channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [*prefix, *own_command("stoker.supervisor", str(theirs.fileno()), *arguments)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *descriptors],
                start_new_session=True,
            )

    def _find_cgroups(self, pid: int, *other_pids: int) -> cgroups.CgroupParents:
        if not self._use_cgroups:
            return cgroups.NO_CGROUPS
        return cgroups.find_parents(cgroups.own_cgroups(Path(f"/proc/{pid}")), (pid, *other_pids))
