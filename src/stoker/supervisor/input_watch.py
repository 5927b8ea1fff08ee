"""Noticing that someone has turned to processes that are suspended, and so cannot say so."""

import fcntl
import os
import struct
import termios
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from stoker.supervisor import processes

_SETTLING_S = 0.5


class InputWatch:
    """Input then piles up: keys on a terminal, or a notebook's next cell on a socket."""

    def __init__(self, pids: Collection[int]) -> None:
        self._sockets = set[int]().union(*map(processes.sockets_of, pids))
        inputs = {processes.target_of(path): path for path in (f"/proc/{pid}/fd/0" for pid in pids)}
        self._terminals = [path for name, path in inputs.items() if name.startswith("/dev/pts/")]
        self._unread = dict(self._count_unread())

    def has_news(self) -> bool:
        return any(size > self._unread.get(source, 0) for source, size in self._count_unread())

    def _count_unread(self) -> Iterator[tuple[object, int]]:
        for path in self._terminals:
            yield path, _unread_keys(path)
        yield from _unread_on(self._sockets)


def has_unread_sockets(pids: Iterable[int]) -> bool:
    return any(size for _, size in _unread_on(set[int]().union(*map(processes.sockets_of, pids))))


def resting_place(pid: int, expected: bytes | None = None) -> bytes:
    """The kernel function in which its first thread waits. It is given a moment to get there."""
    until = time.monotonic() + _SETTLING_S
    while True:
        place = processes.read_proc(pid, "wchan")
        has_settled = place != b"0" if expected is None else place == expected
        if has_settled or time.monotonic() > until:
            return place
        time.sleep(0.005)


def _unread_on(sockets: Collection[int]) -> Iterator[tuple[int, int]]:
    """By inode. For a socket that listens, it counts connections."""
    for fields in processes.tcp_sockets() if sockets else ():
        if (inode := int(fields[9])) in sockets:
            yield inode, int(fields[4].partition(":")[2], 16)


def _unread_keys(path: str) -> int:
    with suppress(OSError):
        terminal = os.open(path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            return int(struct.unpack("i", fcntl.ioctl(terminal, termios.FIONREAD, bytes(4)))[0])
        finally:
            os.close(terminal)
    return 0
