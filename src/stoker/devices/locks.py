"""A booking's second record, which cannot be deleted: a lock on one byte of /dev/null for each GPU.

Every account can open that file, and no cleaner removes it. The lock belongs to the open file and
not to a process, so it is handed on, and dies, as the lock on the booking's own file does.
"""

import fcntl
import hashlib
import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid
_BYTES_PER_GPU = 1 << 24


class GpuLocks:
    def __init__(self, folder: str) -> None:
        """The file system counts too, since a container's /tmp is not the host's."""
        path = Path(folder)
        nearest = next(filter(os.path.exists, (path, *path.parents)))
        self._scope = f"{nearest.stat().st_dev} {path}"

    def take(self, key: str, uuids: Iterable[str]) -> int:
        """Returns the descriptor that holds them."""
        descriptor = os.open(os.devnull, os.O_RDONLY)
        with suppress(OSError):  # A sandbox may lack such locks. The booking's file still counts.
            for uuid in uuids:
                _set(descriptor, fcntl.F_RDLCK, self._first_byte(uuid) + _place(key), 1)
        return descriptor

    def has_others(self, uuid: str, known_keys: Iterable[str]) -> bool:
        """Whether the GPU is locked for any booking but these."""
        taken = [-1, *sorted(map(_place, known_keys)), _BYTES_PER_GPU]
        first, descriptor = self._first_byte(uuid), os.open(os.devnull, os.O_RDONLY)
        try:
            return any(
                _is_locked(descriptor, first + low + 1, high - low - 1)
                for low, high in pairwise(taken)
                if high - low > 1
            )
        except OSError:
            return False
        finally:
            os.close(descriptor)

    def _first_byte(self, uuid: str) -> int:
        return _number(f"{self._scope} {uuid}") % (1 << 38) * _BYTES_PER_GPU


def release(descriptor: int) -> None:
    """Also for any process that was left with a copy of the descriptor."""
    with suppress(OSError):
        _set(descriptor, fcntl.F_UNLCK, 0, 0)
    os.close(descriptor)


def _set(descriptor: int, kind: int, start: int, length: int) -> None:
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, 0, start, length, 0))


def _is_locked(descriptor: int, start: int, length: int) -> bool:
    question = _FLOCK.pack(fcntl.F_WRLCK, 0, start, length, 0)
    answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, question)
    kind, _, _, length, _ = _FLOCK.unpack(answer)
    return bool(kind != fcntl.F_UNLCK and length == 1)  # Some programs lock all of their stdout.


def _place(key: str) -> int:
    return _number(key) % _BYTES_PER_GPU


@lru_cache(maxsize=1024)
def _number(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:8])
