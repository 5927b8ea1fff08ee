"""Seeing that what a function has made reaches the disk."""

import errno
import gc
import io
import sys
import time
from collections.abc import Callable
from contextlib import suppress

_WAIT_FOR_ROOM_S = 300


def once_there_is_room(save: Callable[[], None]) -> None:
    """A result may have taken days, and a disk is often full only for a moment."""
    for waited in range(_WAIT_FOR_ROOM_S):
        try:
            return save()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        if not waited:
            print("stoker: the disk is full, so the result waits for room.", file=sys.stderr)
        time.sleep(1)
    return save()


def flush_files() -> None:
    """Its globals are in no module, so at exit Python may close a file ahead of its buffer."""
    files = (one for one in gc.get_objects() if issubclass(type(one), io.IOBase))
    for file in (*files, sys.stdout, sys.stderr):
        with suppress(Exception):
            file.flush()
