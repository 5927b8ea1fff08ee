"""The files that a function left open."""

import gc
import io
import sys
from contextlib import suppress


def flush_files() -> None:
    """Its globals are in no module, so at exit Python may close a file ahead of its buffer."""
    files = (one for one in gc.get_objects() if issubclass(type(one), io.IOBase))
    for file in (*files, sys.stdout, sys.stderr):
        with suppress(Exception):
            file.flush()
