"""A lock that names its holder, and dies with it. Unlike a pid file, it is never stale."""

import fcntl
import os
import struct

from stoker.systems import IS_LINUX

_FLOCK = struct.Struct("hhqqi4x")  # Linux's layout: type, whence, start, length, pid


class PidLock:
    """Held until this process ends. It must not call `holder` on the path: that would unlock it."""

    def __init__(self, path: str) -> None:
        """Raises BlockingIOError if another process has it."""
        self._path = path
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def is_in_place(self) -> bool:
        """False once the file has been deleted, with its folder for example."""
        try:
            return os.path.samestat(os.stat(self._path), os.fstat(self._descriptor))
        except OSError:
            return False


def holder(path: str) -> int | None:
    """0 for a holder in another PID namespace."""
    if not IS_LINUX:  # No daemon runs there.
        return None
    try:
        with open(path, "rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    except OSError:
        return None
    kind, *_, pid = _FLOCK.unpack(answer)
    return None if kind == fcntl.F_UNLCK else int(pid)
