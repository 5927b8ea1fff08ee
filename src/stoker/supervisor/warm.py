"""The supervisor's side of a warm process, which it keeps from one call to the next.

That process is the supervisor's child, and so is each fork of it. A call that is forked is
therefore limited, stopped and traced to its GPUs as any other job is. See `calls.warm`.
"""

import json
import os
import re
import signal
import socket
from contextlib import suppress

from stoker.supervisor import processes
from stoker.supervisor.limits import Limits

CHANNEL_VARIABLE = "STOKER_WARM"
_OF_ONE_CALL = re.compile(r"STOKER_\w+|(PET_)?MASTER_PORT|PWD")
_ANSWER_S = 5


class Warm:
    def __init__(self) -> None:
        self._pid = 0
        self._channel: socket.socket | None = None
        self._awaited: socket.socket | None = None  # to a fresh process, which may leave one
        self._variables: dict[str, str] = {}
        self._folder = ""
        self._limits: Limits | None = None  # of the call that it came from, and is still under

    @property
    def pid(self) -> int:
        """0 if there is none."""
        if self._awaited and (pid := _child_from(self._awaited, socket.MSG_DONTWAIT)):
            self._pid, self._channel, self._awaited = pid, self._awaited, None
        return self._pid

    def invite(self) -> int:
        """Returns the descriptor by which a fresh process may leave a warm one."""
        self._awaited, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        return theirs.detach()

    def start(
        self, variables: dict[str, str], folder: str, streams: list[int], limits: Limits
    ) -> int | None:
        """Forks the call, and returns its pid. If it cannot, the call must start fresh."""
        old = self._variables
        changes = {
            k: variables.get(k) for k in {*old, *variables} if variables.get(k) != old.get(k)
        }
        changes.pop(CHANNEL_VARIABLE, None)
        others = (name for name in changes if not _OF_ONE_CALL.fullmatch(name))
        moved = (
            old.get(name, "").replace(self._folder, folder) == changes[name] for name in others
        )
        if self._channel and all(moved):  # As PYTHONPATH may, they can name the job's own folder.
            order = json.dumps({"folder": folder, "variables": changes}).encode()
            with suppress(OSError):
                return self._fork(self._channel, order, streams, limits)
        self.end()
        self._variables, self._folder = variables, folder
        return None

    def settle(self, limits: Limits) -> None:
        """After each call. It releases the limits, unless the warm process is under them."""
        if self.pid and self._limits is None:
            self._limits = limits
        else:
            limits.release()
        if self._awaited:
            self._awaited.close()
            self._awaited = None

    def note_exit(self, pid: int) -> None:
        if pid == self._pid:
            self._pid = 0
            self.end()

    def end(self) -> None:
        if self._pid:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)
        if self._channel:
            self._channel.close()
        if self._limits:
            self._limits.release()
        self._pid, self._channel, self._limits = 0, None, None

    def _fork(
        self, channel: socket.socket, order: bytes, streams: list[int], limits: Limits
    ) -> int:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            channel.settimeout(_ANSWER_S)
            socket.send_fds(channel, [order], [*streams, theirs.fileno()])
            if not (pid := _child_from(channel, 0)) or pid == self._pid:
                raise ProcessLookupError
            limits.admit(pid)
            ours.send(b"1")
        return pid


def _child_from(channel: socket.socket, flags: int) -> int:
    """The job's account says the pid, so it is checked."""
    with suppress(OSError, ValueError):
        pid = int(channel.recv(32, flags))
        # It is being adopted just now, and one walk of the tree may miss it as it moves.
        if any(pid in processes.descendants(os.getpid()) for _ in range(2)):
            return pid
    return 0
