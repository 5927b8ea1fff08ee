"""How much room is left on the disk that logs fill."""

import math
import os

_FULL_BELOW_BYTES = 256 * 1024


def free_bytes(folder: str) -> float:
    """What this account may still write. Without end where the file system does not say."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return math.inf
    blocks = disk.f_bavail if os.geteuid() else disk.f_bfree
    return blocks * disk.f_frsize if disk.f_blocks else math.inf


def is_full(folder: str) -> bool:
    return free_bytes(folder) < _FULL_BELOW_BYTES
