"""Which supervisors have a warm process, and for which calls. See `calls.warm`."""

import asyncio
import socket
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stoker.calls.warm import IMPORTS, PRELOAD
from stoker.protocol.worker import Assignment
from stoker.worker.launch.calls import open_own_file

_IDLE_S = 30
_MOST_PROCESSES, _MOST_GROUPS, _MOST_IMPORT_BYTES = 32, 64, 1 << 20
_UNSAFE = b"null"


@dataclass(slots=True, eq=False)
class Line:
    """To the supervisor of a call."""

    group: Hashable
    gpu_uuids: tuple[str, ...]  # A library may have read at its import which GPUs it has.
    folder: Path  # the call's
    ours: socket.socket
    theirs: socket.socket
    size: int = 0  # of its warm process


class WarmPool:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._imports: dict[Hashable, bytes] = {}  # by group, the oldest first
        self._idle: list[Line] = []  # the same

    def open_line(self, assignment: Assignment, folder: Path) -> Line | None:
        """None for a job that starts fresh, and leaves nothing warm."""
        group = _group_of(assignment) if self._most_bytes else None
        if group is None or (known := self._imports.get(group)) == _UNSAFE:
            return None
        if known:
            (folder / PRELOAD).write_bytes(known)
            (folder / PRELOAD).chmod(0o444)
        ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        return Line(group, assignment.gpu_uuids, folder, *ends)

    def take(self, wanted: Line) -> socket.socket | None:
        """The line to a supervisor that can fork the call. Close it after use."""
        for line in reversed(self._idle):
            if (line.group, line.gpu_uuids) == (wanted.group, wanted.gpu_uuids):
                self._idle.remove(line)
                return line.ours
        return None

    def note_end(self, line: Line) -> None:
        line.theirs.close()
        if file := open_own_file(line.folder / IMPORTS):
            with file:
                self._learn(line.group, file.read(_MOST_IMPORT_BYTES))
        self._idle.append(line)
        try:
            line.size = int(line.ours.recv(32, socket.MSG_DONTWAIT))
        except (OSError, ValueError):  # It has left none.
            self._evict(line)
            return
        asyncio.get_running_loop().call_later(_IDLE_S, self._evict, line)
        while self._is_over_its_bounds():
            self._evict(self._idle[0])

    def _is_over_its_bounds(self) -> bool:
        sizes = [line.size for line in self._idle]
        return len(sizes) > _MOST_PROCESSES or sum(sizes) > self._most_bytes

    def _learn(self, group: Hashable, text: bytes) -> None:
        if text == _UNSAFE or text.endswith(b"]]"):  # It may have been killed as it wrote.
            self._imports[group] = _UNSAFE if self._imports.get(group) == _UNSAFE else text
        if len(self._imports) > _MOST_GROUPS:
            del self._imports[next(iter(self._imports))]

    def _evict(self, line: Line) -> None:
        with suppress(ValueError):  # It has been taken.
            self._idle.remove(line)
            line.ours.close()


def _group_of(assignment: Assignment) -> Hashable | None:
    """Calls that may share a warm process: one function's, of one `map` or executor."""
    spec = assignment.spec
    is_one_of_many = spec.limit_group or assignment.array_index is not None
    is_apart = spec.fresh or spec.pty or spec.runtime.image or assignment.hosts
    if not (spec.call and is_one_of_many) or is_apart:
        return None
    origin = assignment.user, spec.limit_group or assignment.workspace_name.partition("-")[2]
    code = spec.name, spec.call.pythons, spec.workspace, spec.setup, spec.rebuild
    return *origin, *code, spec.request, assignment.environment.process
