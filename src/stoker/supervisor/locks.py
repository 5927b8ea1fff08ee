"""A lock on a folder. It keeps a second server or worker out even if `run/` has been deleted."""

import fcntl
import os
import time

_PATIENCE_S = 10  # A daemon whose `run/` is gone ends itself, but not at once.
_POLL_S = 0.05


def lock_for_life(folder: str) -> bool:
    """False if another process keeps it."""
    descriptor, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_POLL_S)
        except OSError:  # Some network file systems have no such locks.
            return True
        else:
            return True
    os.close(descriptor)
    return False
