"""Telling whether a set-up needs a GPU, by whether it loads the driver's library.

One that finds no GPU may not fail, but quietly build for the CPU alone.
"""

import ctypes
import os
import select
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_IN_OPEN = 0x20


@contextmanager
def before_the_driver(variables: dict[str, str]) -> Iterator[Callable[[], bool]]:
    """Puts a decoy first on the loader's path. Gives a way to ask whether it has been opened."""
    libc = ctypes.CDLL(None)
    with tempfile.TemporaryDirectory() as folder:
        (decoy := Path(folder, "libcuda.so.1")).touch()
        Path(folder, "libcuda.so").symlink_to(decoy)
        paths = folder, variables.get("LD_LIBRARY_PATH")
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, paths))
        events = libc.inotify_init1(os.O_CLOEXEC)
        if libc.inotify_add_watch(events, bytes(decoy), _IN_OPEN) < 0:
            raise OSError("the driver's library cannot be watched")
        try:
            yield lambda: bool(select.select([events], [], [], 0)[0])
        finally:
            os.close(events)
