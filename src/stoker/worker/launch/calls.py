"""The folder through which a function's job gets its call, and leaves its result."""

import os
import shutil
import stat
import zipfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from pwd import struct_passwd
from typing import IO

from stoker import calls
from stoker.model.specs import Call
from stoker.worker.storage import Shelves, hand_over

# Not for the worker to look up, since root must touch no path that a user chose.
_FIRST_FOUND = 'for p do command -v "$p" >/dev/null && break; done; exec "$p" -c "$0"'


def command_for(call: Call) -> list[str]:
    return ["/bin/sh", "-c", _FIRST_FOUND, calls.BOOT, *call.pythons]


def variables_for(folder: str, result_limit: int) -> dict[str, str]:
    return {calls.FOLDER_VARIABLE: folder, calls.LIMIT_VARIABLE: str(result_limit)}


def furnish(shelves: Shelves, attempt_id: str, call: Call, account: struct_passwd | None) -> str:
    """The folder becomes the account's only once all is in it."""
    folder = shelves.call(attempt_id)
    (folder / "inputs").chmod(0o755)
    for name, source in (
        ("call", shelves.snapshot(call.digest)),
        (calls.LIBRARY, _library(shelves)),
    ):
        (folder / name).hardlink_to(source)
    for file in (folder / "call", folder / calls.LIBRARY, *folder.glob("inputs/*")):
        file.chmod(0o444)
    return hand_over(folder, account)


def open_result(folder: Path) -> IO[bytes] | None:
    """Only a plain file that the job's own account made, whatever else it has put there."""
    try:
        descriptor = os.open(folder / "result", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None
    found, owner = os.fstat(descriptor), folder.stat().st_uid
    if stat.S_ISREG(found.st_mode) and owner in (found.st_uid, os.geteuid()):
        return open(descriptor, "rb")
    os.close(descriptor)
    return None


def clear(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


@cache
def _library(shelves: Shelves) -> Path:
    """Made anew by each worker, which may be a newer Stoker than the last."""
    path = shelves.call(calls.LIBRARY)
    path.unlink(missing_ok=True)
    with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
        for name in ("stoker", "cloudpickle"):
            spec = find_spec(name)
            assert spec
            top = Path(spec.origin or "").parent
            for file in top.rglob("*.py"):
                archive.write(file, file.relative_to(top.parent))
    return path
