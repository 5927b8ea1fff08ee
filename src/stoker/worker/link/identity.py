"""What tells a worker from another of its name, and from a copy of itself."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from stoker.textfiles import write_atomically


def read_id(path: Path) -> str | None:
    """None if it is missing or damaged."""
    with suppress(OSError, ValueError):
        if re.fullmatch("[0-9a-f]{16}", text := path.read_text().strip()):
            return text
    return None


def spool_id(path: Path) -> str:
    if (known := read_id(path)) is None:
        write_atomically(path, known := os.urandom(8).hex())
    return known


def machine_id() -> str | None:
    """The machine's id, hashed, as systemd asks of any program that passes it on."""
    try:
        return hashlib.sha256(b"stoker" + Path("/etc/machine-id").read_bytes()).hexdigest()[:16]
    except OSError:
        return None
